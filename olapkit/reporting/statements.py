"""What a block's SQL says about its parameters, its totals and its order."""

from __future__ import annotations

from typing import NamedTuple

from sqlglot import exp

from olapkit.output.shape import GROUPING
from olapkit.schema.expressions import DUCKDB, to_sql
from olapkit.schema.statements import parse_select

_TOTALS = (exp.Rollup, exp.Cube, exp.GroupingSets)


class Statement(NamedTuple):
    sql: str
    parameters: frozenset[str]
    grouped: tuple[int, ...]
    """The result's columns that GROUP BY names."""
    ordered: tuple[int, ...]
    """The result's columns that ORDER BY names."""
    has_order: bool
    has_totals: bool


def read_statement(sql: str) -> Statement:
    """Look into a query. One with ROLLUP, CUBE or GROUPING SETS gains a `_grouping` column."""
    tree = parse_select(sql)
    group, order = tree.args.get("group"), tree.args.get("order")
    selected = tree.selects if isinstance(tree, exp.Query) and not tree.is_star else []
    grouped, ordered = _named_in(group, selected), _named_in(order, selected)
    is_marked = any(item.alias_or_name == GROUPING for item in selected)
    if grouped and group and group.find(*_TOTALS) and not is_marked:
        levels = [selected[position].unalias().copy() for position in grouped]
        tree.append("expressions", exp.alias_(exp.Grouping(expressions=levels), GROUPING))
        sql = to_sql(tree)
    names = frozenset(placeholder.name for placeholder in tree.find_all(exp.Placeholder))
    return Statement(sql, names, grouped, ordered, bool(order), bool(tree.find(*_TOTALS)))


def _named_in(clause: exp.Expr | None, selected: list[exp.Expr]) -> tuple[int, ...]:
    """Find the selected expressions that a clause names by text, alias or number."""
    lists = (exp.Group, exp.Order, exp.Ordered, exp.Tuple, exp.Paren, *_TOTALS)
    nodes = clause.walk(prune=lambda node: not isinstance(node, lists)) if clause else ()
    keys = {_key(node) for node in nodes if not isinstance(node, lists)}
    return tuple(
        position
        for position, item in enumerate(selected)
        if keys & {_key(item.unalias()), item.alias_or_name.lower(), str(position + 1)}
        or (isinstance(clause, exp.Order) and "all" in keys)
    )


def _key(node: exp.Expr) -> str:
    return DUCKDB.generate(node, comments=False).lower().replace('"', "")
