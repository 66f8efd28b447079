"""Parses users' SELECTs, and refuses any that could write, or read what it was not given."""

from __future__ import annotations

from collections.abc import Collection

from sqlglot import exp
from sqlglot.errors import SqlglotError

from olapkit.errors import OlapError, suggest
from olapkit.schema.expressions import DUCKDB, MAX_LENGTH, SIDE_EFFECTS, Parser, function_name
from olapkit.schema.model import spelling

_GENERATORS = ("range", "generate_series", "unnest", "explode")


def parse_select(text: str) -> exp.Expr:
    """Parse one statement that only reads."""
    fix = "write one SELECT."
    if len(text) > MAX_LENGTH:
        cause = f"A statement has at most {MAX_LENGTH:,} characters."
        raise OlapError("too-large", cause, "split it.")
    try:
        parsed = Parser(dialect=DUCKDB).parse(DUCKDB.tokenize(text), text)
    except (SqlglotError, RecursionError) as error:
        cause = f"This SQL cannot be read: {str(error).splitlines()[0]}"
        raise OlapError("bad-sql", cause, fix) from None
    trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
    is_select = len(trees) == 1 and isinstance(trees[0], exp.Query | exp.Values | exp.Pivot)
    if not is_select or trees[0].find(exp.DML, exp.DDL, exp.Into, exp.Command):
        raise OlapError("bad-sql", "This SQL is not one SELECT.", fix)
    return trees[0]


def tables_read(tree: exp.Expr, known: Collection[str]) -> list[str]:
    """Those of the `known` tables that a SELECT reads. Anything else that it reads is refused."""
    found = []
    for node in tree.walk():
        call = function_name(node.this) if isinstance(node, exp.Table | exp.Lateral) else None
        if (call and call not in _GENERATORS) or function_name(node) in SIDE_EFFECTS:
            cause = f"This SQL may not call {call or function_name(node)}()."
            raise OlapError("unsafe-expression", cause, suggest("", known, "tables"))
        if isinstance(node, exp.Table) and not call and not is_step(node):
            is_name = isinstance(node.this, exp.Identifier) and not node.db
            name = spelling(known, node.name) if is_name else None
            if name is None:
                cause = f"There is no table {node.sql(DUCKDB)}."
                raise OlapError("unknown-table", cause, suggest(node.name, known, "tables"))
            found.append(name)
    return list(dict.fromkeys(found))


def is_step(table: exp.Table) -> bool:
    """Whether a name means a step of a WITH that it can see."""
    node: exp.Expr = table
    while node.parent and not table.db:
        parent = node.parent
        steps = parent.args.get("with_")
        visible = steps.expressions if steps and node is not steps else []
        if isinstance(parent, exp.With):
            visible = parent.expressions[: (node.index or 0) + bool(parent.args.get("recursive"))]
        if spelling((step.alias for step in visible), table.name):
            return True
        node = parent
    return False
