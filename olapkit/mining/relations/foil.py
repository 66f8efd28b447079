"""`foil`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining.arrays import end_to_end
from olapkit.mining.methods import bad_value, method, within
from olapkit.mining.reading import cube_of, no_data
from olapkit.mining.relations.background import Relation, join_domains, read_relations, relation
from olapkit.mining.relations.clauses import spell
from olapkit.mining.relations.coverage import Examples
from olapkit.mining.relations.search import Search
from olapkit.mining.results import Mined
from olapkit.mining.thresholds import Share, Support, least_count, share

_COLUMNS = pa.schema(
    {
        "rule": pa.string(),
        "positives": pa.int64(),
        "negatives": pa.int64(),
        "precision": pa.float64(),
        "new_positives": pa.int64(),
        "body": pa.list_(pa.string()),
    }
)


class Clauses(Mined):
    """Rules in the order they were learned, with the examples that each covers."""

    unshown = ("body",)


@method
def foil(
    q: Query,
    *,
    head: Sequence[str],
    positive: str | None = None,
    relations: Sequence[str] = (),
    name: str | None = None,
    negation: bool = False,
    max_literals: int = 4,
    max_rules: int = 10,
    min_support: Support = "1%",
    min_precision: Share = "80%",
) -> Clauses:
    """Learn rules that join the warehouse's tables, by FOIL.

    The query gives the examples, and the relations are read whole. Without `positive` the world
    is closed: each row is a positive example, and every other combination of known values is a
    negative one. The counts are those of the training examples.

    Args:
        head: The columns or levels that make an example.
        positive: A condition. An example is positive if one of its rows meets it, else negative.
        relations: Each is a table's name, or "table(a, b: domain, #c)", where c gives constants.
            By default, all tables but the query's own cube.
        name: What to call the learned relation. By default the cube's name, or else `goal`.
        negation: Allow literals such as `not male(X)`.
        max_literals: The most literals in a rule.
        max_rules: The most rules.
        min_support: The fewest positives that a rule must add, as a count or a share.
        min_precision: The least share of positives among the examples that a rule adds.

    Examples:
        olapkit mine foil family.yaml grandparent --head elder,child
        olapkit mine foil retail.duckdb returns --head customer_id --slice reason=Damaged \\
            --relations "sales(customer_id, product_id)" --relations "product(product_id, #family)"
    """
    within("max_literals", max_literals, 1, 12)
    within("max_rules", max_rules, 1)
    precise = share(min_precision, "min_precision")
    if not head or any(each.strip().startswith("#") for each in head):
        raise bad_value("head", head, "name the columns that make an example, without '#'.")
    labels = {} if positive is None else {"y": f"y = ({positive})"}
    background, cube = read_relations(q, relations), cube_of(q).name
    is_free = not labels and all(each.name != cube for each in background)
    goal = relation(name or (cube if is_free else "goal"), q, head, None, **labels)
    if not background:
        cause = "There is no other table to learn from."
        raise no_data(cause, "add one to the schema, or name columns of this one in 'relations'.")
    tuples, is_positive = _tuples(goal, closed=not labels)
    join_domains([goal, *background])
    examples = Examples(q.warehouse, tuples, is_positive, _domains(goal, background), not labels)
    total = int(is_positive.sum())
    world = len(tuples) if labels else math.prod(map(len, examples.domains))
    if world == total:
        fix = (
            "name relations that hold other values of the head, or give a condition as 'positive'."
        )
        raise no_data("There is no negative example.", fix)
    least, stop = least_count(min_support, total), ""
    search, rules = (
        Search(goal, background, examples, least, max_literals, negation),
        list[tuple[Any, ...]](),
    )
    while examples.uncovered.sum() >= least and len(rules) < max_rules:
        body, (_, new, negatives) = search.clause()
        first, *rest = spell(goal, body)
        rule = f"{first} :- {', '.join(rest) or 'true'}."
        if not body or Fraction(new, new + negatives) < precise:
            counts = f"{new:,} positives and {negatives:,} negatives"
            stop = f"\nThe next rule was too weak, with {counts}: {rule}"
            break
        covered = examples.covered(body)
        examples.uncovered &= ~covered
        hits = int(np.sum(covered & is_positive))
        rules.append((rule, hits, negatives, hits / (hits + negatives), new, rest))
    summary = (
        f"The rules cover {total - examples.uncovered.sum():,} of {total:,} positive examples, "
        f"against {world - total:,} negative ones{'' if labels else ' of a closed world'}.\n"
        f"Relations: {', '.join(map(str, background))}.{stop}"
    )
    rows = pa.Table.from_pylist(
        [dict(zip(_COLUMNS.names, r, strict=True)) for r in rules], _COLUMNS
    )
    return Clauses(q, rows, summary, {"precision": ".1%"})


def _tuples(goal: Relation, *, closed: bool) -> tuple[pa.Table, Any]:
    """The distinct examples without a gap, and which are positive."""
    select, columns = goal.rows.warehouse.select, [f"c{each.at}" for each in goal.arguments]
    if not closed:
        found = select("SELECT y FROM t LIMIT 0", t=goal.rows).to_arrow()[0].type
        if not pa.types.is_boolean(found):
            cause = f"'positive' gives {found}, not true or false."
            raise OlapError("bad-value", cause, "write a condition: label = 1.", Place("positive"))
    known = " AND ".join(f"{each} IS NOT NULL" for each in columns + ["y"] * (not closed))
    label, listed = "1" if closed else "max(CASE WHEN y THEN 1 ELSE 0 END)", ", ".join(columns)
    sql = f"SELECT {listed}, {label} AS y FROM t WHERE {known} GROUP BY {listed}"
    rows = select(sql, t=goal.rows).to_arrow()
    is_positive = rows["y"].to_numpy() == 1
    if not is_positive.any():
        raise no_data("There is no positive example.")
    return rows.select(columns).rename_columns([f"v{each[1:]}" for each in columns]), is_positive


def _domains(goal: Relation, background: Sequence[Relation]) -> list[pa.Array]:
    """For each argument of the head, the values of all arguments in its domain."""
    arguments = [each for r in (goal, *background) for each in r.arguments if each.domain]
    found = []
    for own in goal.arguments:
        alike = [a.values for a in arguments if a.domain == own.domain and len(a.values)]
        found.append(end_to_end(*alike).unique())
    return found
