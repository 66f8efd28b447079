"""Subqueries in a cube's WHERE. They run first, so that a cuboid can serve the list they give."""

from __future__ import annotations

from collections.abc import Callable, Iterator

import pyarrow as pa
from sqlglot import exp

from olapkit.errors import OlapError
from olapkit.schema.expressions import operand
from olapkit.sql.names import unclear
from olapkit.sql.parameters import constant, list_values

MAX_VALUES = 100_000

Fetch = Callable[[exp.Query], pa.Table]


def replace_by_values(where: exp.Expr, fetch: Fetch) -> None:
    """Put the result of each subquery of a condition in its place."""
    found = where.walk(prune=lambda node: isinstance(node, exp.Query))
    for query in [node for node in found if isinstance(node, exp.Query)]:
        parent = query.parent
        if isinstance(parent, exp.Any | exp.All | exp.Array):
            cause = "A cube's WHERE takes a subquery after IN or EXISTS, or as one value."
            raise unclear(cause, "use IN, or compare with the subquery's MIN or MAX.")
        is_list = isinstance(parent, exp.In) and query.arg_key == "query"
        rows = _rows(query, fetch, MAX_VALUES + 1 if is_list else 2)
        if isinstance(parent, exp.Exists):
            parent.replace(exp.convert(bool(rows)))
        elif len(rows) > (MAX_VALUES if is_list else 1):
            most = f"{MAX_VALUES:,} rows" if is_list else "one row"
            cause = f"This subquery in a cube's WHERE may give at most {most}."
            raise OlapError("too-large", cause, "narrow it, or join it to the cube's result.")
        elif isinstance(parent, exp.In) and is_list:
            list_values(parent, rows)
        else:
            query.replace(operand(rows[0]) if rows else exp.Null())


def _rows(query: exp.Query, fetch: Fetch, most: int) -> list[exp.Expr]:
    whole = _all_of(query.copy()).limit(most, copy=False)
    for steps in _visible_steps(query):
        whole.set("with_", steps)
        whole = _all_of(whole)
    try:
        table = fetch(whole)
    except OlapError as error:
        if error.code in ("bad-sql", "unknown-name"):
            error.cause += "\nA subquery in a cube's WHERE runs alone, without the cube's names."
        raise
    columns = ([constant(value) for value in each.to_pylist()] for each in table.columns)
    rows = zip(*columns, strict=True)
    return [row[0] if len(row) == 1 else exp.Tuple(expressions=list(row)) for row in rows]


def _all_of(query: exp.Query) -> exp.Select:
    return exp.Select(expressions=[exp.Star()], from_=exp.From(this=exp.Subquery(this=query)))


def _visible_steps(node: exp.Expr) -> Iterator[exp.With]:
    """Copies of the WITH clauses that a node can see, the nearest first."""
    while parent := node.parent:
        clause = parent if isinstance(parent, exp.With) else parent.args.get("with_")
        if clause and clause is not node:
            steps = clause.expressions[: node.index if clause is parent else None]
            if steps:
                recursive = clause.args.get("recursive")
                yield exp.With(expressions=[each.copy() for each in steps], recursive=recursive)
        node = parent
