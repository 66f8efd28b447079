"""{sql} sources: SELECTs that can read the schema's other tables and nothing else."""

from __future__ import annotations

from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError
from sqlglot.optimizer.scope import traverse_scope

from olapkit.errors import OlapError, suggest
from olapkit.layout.tables import VALID_FROM, VALID_TO, quote
from olapkit.loading.feeds import Feed
from olapkit.loading.sources import Input
from olapkit.loading.statements import listed
from olapkit.loading.work import Work
from olapkit.schema.expressions import DUCKDB, MAX_LENGTH, function_name
from olapkit.schema.model import Schema, spelling
from olapkit.schema.sources import Source
from olapkit.storage.engine import explained

_GENERATORS = ("range", "generate_series", "unnest", "explode")


def tables_read(schema: Schema, source: Source) -> list[str]:
    """The tables that a SELECT reads. Anything but one plain SELECT is refused."""
    tree = _parse(source)
    local = {
        id(table)
        for scope in traverse_scope(tree)
        for table in scope.tables
        if not table.db and spelling(scope.cte_sources, table.name)
    }
    found = []
    for table in (each for each in tree.find_all(exp.Table) if id(each) not in local):
        if function_name(table.this) in _GENERATORS:
            continue
        is_name = isinstance(table.this, exp.Identifier) and not table.db
        name = spelling(schema.tables, table.name) if is_name else None
        if name is None:
            cause = f"A SQL source reads only the schema's tables, not {table.sql(DUCKDB)}."
            fix = suggest(table.name, schema.tables, "tables")
            raise OlapError("unknown-table", cause, fix, source.place)
        found.append(name)
    for lateral in tree.find_all(exp.Lateral):
        if (call := function_name(lateral.this)) and call not in _GENERATORS:
            cause = f"A SQL source reads only the schema's tables, not {call}()."
            raise OlapError("unknown-table", cause, "make that a source of its own.", source.place)
    return list(dict.fromkeys(found))


def _parse(source: Source) -> exp.Expr:
    text, fix = source.sql or "", "write one SELECT over the schema's other tables."
    if len(text) > MAX_LENGTH:
        cause = f"A SQL source has at most {MAX_LENGTH:,} characters."
        raise OlapError("too-large", cause, "split it into several tables.", source.place)
    try:
        trees = [
            tree for tree in DUCKDB.parse(text) if tree and not isinstance(tree, exp.Semicolon)
        ]
    except (SqlglotError, RecursionError) as error:
        cause = f"This SQL cannot be read: {str(error).splitlines()[0]}"
        raise OlapError("bad-sql", cause, fix, source.place) from None
    is_select = len(trees) == 1 and isinstance(trees[0], exp.Query | exp.Values | exp.Pivot)
    if not is_select or trees[0].find(exp.DML, exp.DDL, exp.Into, exp.Command):
        raise OlapError("bad-sql", "This SQL source is not one SELECT.", fix, source.place)
    return trees[0]


def select_input(work: Work, feed: Feed, source: Source) -> Input:
    """A SELECT as an input. It sees only the columns that users can name."""
    views = []
    for name in tables_read(work.schema, source):
        columns = [each.name for each in work.tables[name].columns]
        columns += [VALID_FROM, VALID_TO] if work.feeds[name].history else []
        views.append(
            f"{quote(name)} AS NOT MATERIALIZED (SELECT {listed(columns)} FROM main.{quote(name)})"
        )
    text = source.sql or ""
    end = next(
        (t.start for t in DUCKDB.tokenize(text) if t.token_type == TokenType.SEMICOLON), None
    )
    select = f"{'WITH ' + ', '.join(views) if views else ''} SELECT * FROM ({text[:end]}\n)"
    with explained(f"In the SQL source of '{feed.name}': ", place=source.place):
        work.types(select)
    return Input(f"the SQL of {feed.name}", source, select=select)
