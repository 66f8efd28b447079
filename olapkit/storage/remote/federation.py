"""Runs a DuckDB statement over tables in an engine.

The engine runs each query that reads its tables, up to and including the aggregation. Their cells
come into the shadow, and DuckDB finishes. Where the engine cannot give DuckDB's answer, the query
is cut lower down, and is refused if that would bring too many rows here.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext, suppress
from typing import TYPE_CHECKING, Any

import duckdb
import pyarrow as pa
from sqlglot import exp

from olapkit.errors import OlapError
from olapkit.layout import tables as layout
from olapkit.layout.tables import quote
from olapkit.schema.expressions import DUCKDB
from olapkit.storage.engine import Connection, explained, stream
from olapkit.storage.remote import cuts
from olapkit.storage.remote.blocks import folded
from olapkit.storage.remote.clauses import Clauses
from olapkit.storage.remote.oracle import NULL, Oracle, Untranslatable
from olapkit.storage.remote.reading import Reading, inputs, is_grouped
from olapkit.storage.remote.translation import Translator

if TYPE_CHECKING:
    from olapkit.storage.remote.snapshot import RemoteSnapshot

MOST_ROWS = 1_000_000
"""The most rows that are fetched for DuckDB to do what the engine cannot."""

Columns = Sequence[tuple[str, str]]
_numbers = itertools.count()


class Federation:
    """One run of one statement."""

    def __init__(self, snapshot: RemoteSnapshot, connection: Connection, tree: exp.Expr) -> None:
        self.engine, self._connection = snapshot.engine, connection
        self.oracle = Oracle(connection, snapshot.known_types)
        self.reading = Reading(tree, snapshot.placed, snapshot.held)
        self._local_steps: dict[str, exp.Expr] = {}
        self._fetched = ExitStack()
        self._has_fetched = False

    def read(self, *, at_once: bool = False) -> pa.RecordBatchReader:
        """The answer. Unless it is made `at_once`, the connection is busy until it is read."""
        reading, root = self.reading, self.reading.root
        is_live = reading.is_live(root)
        with explained(), ExitStack() as cleaning:
            cleaning.push(self._fetched)
            columns = self._columns(root)
            schema, limit = self._schema(columns), root.args.get("limit")
            if limit and limit.args.get("expression") == exp.Literal.number(0):
                return schema.empty_table().to_reader()
            with self.engine.unchanging() if is_live else nullcontext():
                whole = self._statement(root, columns) if reading.reads_rows(root) else None
                if not isinstance(whole, str) or (is_live and self._has_fetched):
                    local = self._local(root, None, whole)
                    whole = None
            if whole:
                return self.engine.read(whole, schema)
            relation = self._bound(local, self._local_steps)
            if at_once:
                return relation.to_arrow_table().rename_columns(schema.names).to_reader()
            rows = stream(relation, self._connection)
            named = (each.rename_columns(schema.names) for each in rows)
            return pa.RecordBatchReader.from_batches(schema, _then(named, cleaning.pop_all()))

    def translate(self, names: Sequence[str] | None) -> str:
        with explained(), self._fetched:
            columns = self._columns(self.reading.root)
            whole = self._statement(self.reading.root, columns, names or [c for c, _ in columns])
        if isinstance(whole, Untranslatable):
            cause = f"{self.engine.name} cannot compute {whole} exactly as olapkit defines it."
            raise OlapError("not-on-engine", cause, "do without it.", self.engine.place)
        return whole

    def fetch(self, sql: str, columns: Columns, most: int | None = None) -> exp.Select | None:
        """Run the engine's SQL, and give a local SELECT of its rows, unless they exceed `most`."""
        self._has_fetched = True
        name, connection = f"_fetched{next(_numbers)}", self._connection
        numbered = [(f"c{at}", kind) for at, (_, kind) in enumerate(columns)]
        reader = self.engine.read(sql, self._schema(numbered))
        first = pa.Table.from_batches(list(itertools.islice(reader, 2)), reader.schema)
        connection.register(name, first)
        self._fetched.callback(connection.unregister, name)
        count, table = len(first), name
        for batch in reader:
            if table == name:  # a table can spill to disk
                table = f"{name}_all"
                connection.execute(f"CREATE TEMP TABLE {table} AS FROM {name}")
                self._fetched.callback(connection.execute, f"DROP TABLE {table}")
            connection.register(name, pa.Table.from_batches([batch]))
            connection.execute(f"INSERT INTO {table} FROM {name}")
            count += len(batch)
        if most is not None and count > most:
            return None
        typed = (
            exp.alias_(exp.Var(this=_typed(f"c{at}", kind)), layout.name(label))
            for at, (label, kind) in enumerate(columns)
        )
        return exp.select(*typed).from_(layout.table(table), copy=False)

    def local_rows(
        self, query: exp.Expr, most: int
    ) -> tuple[list[str], list[str], list[tuple[Any, ...]]]:
        """The names, the types and, as text, up to one more than `most` rows of a query."""
        try:
            columns = self._columns(query)
        except duckdb.BinderException as error:
            raise Untranslatable("a subquery that reads the row around it") from error
        step = next((name for name, each in self.reading.steps.items() if each is query), None)
        local = self._local_step(step, None) if step else self._local(query, None)
        rows = self._bound(local, self._local_steps).project("COLUMNS(*)::VARCHAR").limit(most + 1)
        return [name for name, _ in columns], [kind for _, kind in columns], rows.fetchall()

    def picks_rows(self, query: exp.Expr) -> bool:
        """Whether a query chooses among cells. It runs once, so that all its readers agree."""
        chooses = query.args.get("qualify") or self.reading.is_recursive(query)
        return bool(chooses) and self.reading.is_remote(query)

    def _bound(self, query: exp.Expr, steps: dict[str, exp.Expr]) -> duckdb.DuckDBPyRelation:
        return self._connection.sql(DUCKDB.generate(self.reading.alone(query, steps), copy=False))

    def _columns(self, query: exp.Expr) -> Columns:
        bound = self._bound(query, self.reading.steps)
        return list(zip(bound.columns, map(str, bound.types), strict=True))

    def _schema(self, columns: Columns) -> pa.Schema:
        listed = ", ".join(f"{_typed('NULL', kind)} AS {quote(name)}" for name, kind in columns)
        return self._connection.sql(f"SELECT {listed}").to_arrow_table().schema

    def _statement(
        self, query: exp.Expr, columns: Columns, names: Sequence[str] | None = None
    ) -> str | Untranslatable:
        """The engine's SQL for a whole query, or why there is none."""
        if self.reading.is_recursive(query):
            return Untranslatable("a recursive query")
        translator = Translator(self, frugal=not names and not self.reading.reads_rows(query))
        try:
            return translator.statement(translator.query(query), [t for _, t in columns], names)
        except Untranslatable as why:
            return why

    def _local(
        self, query: exp.Expr, why: Untranslatable | None, whole: str | Untranslatable | None = None
    ) -> exp.Expr:
        """A query with the same answer, over local tables. `why` is why its reader is local."""
        reading = self.reading
        reads_rows = reading.reads_rows(query)
        if reads_rows or (is_grouped(query) and reading.is_remote(query)):
            most = None if query is reading.root or reading.reduces(query) else MOST_ROWS
            with suppress(duckdb.BinderException):  # it reads the row of a query around it
                columns = self._columns(query)
                whole = whole or self._statement(query, columns)
                if isinstance(whole, str):
                    return self._all(whole, columns, most, why)
                why = whole if reads_rows else why
                if reads_rows and isinstance(query, exp.Select):
                    with suppress(Untranslatable):
                        return self._cut(query, columns, why)
        result = query.copy()
        for ours, theirs in zip(list(inputs(query)), list(inputs(result)), strict=True):
            if step := reading.step_of(ours):
                self._local_step(step, why)
            elif isinstance(ours, exp.Query) and reading.is_remote(ours):
                theirs.replace(_in_place_of(ours, self._local(ours, why)))
            elif reading.key_of(ours) and reading.is_remote(ours):
                theirs.replace(self._whole_table(ours, query, why))
        return result

    def _local_step(self, name: str, why: Untranslatable | None) -> exp.Expr:
        if name not in self._local_steps:
            self._local_steps[name] = self.reading.steps[name]  # a recursive step finds itself
            self._local_steps[name] = self._local(self.reading.steps[name], why)
        return self._local_steps[name]

    def _cut(self, select: exp.Select, columns: Columns, why: Untranslatable | None) -> exp.Expr:
        """Let the engine do the part of a SELECT that it can, and DuckDB the rest."""
        if self.reading.is_recursive(select):
            raise Untranslatable("a recursive query")
        translator = Translator(self)
        block = translator.block(select)
        for cut in cuts.cuts(block, Clauses(translator, block.scope), [c for c, _ in columns]):
            with suppress(Untranslatable):
                relation = Clauses(translator, block.scope).relation(cut.below)
                types = relation.types[: len(relation.names)]
                sql = translator.statement(relation, types)
                is_asked_for = cut.keeps_rows and select is self.reading.root
                is_small = cut.below.groups is not None or cut.below.limit is not None
                most = None if is_asked_for or is_small else MOST_ROWS
                rows = self._all(sql, list(zip(relation.names, types, strict=True)), most, why)
                return cut.above.from_(exp.Subquery(this=rows), copy=False)
        raise Untranslatable

    def _whole_table(
        self, table: exp.Expr, query: exp.Expr, why: Untranslatable | None
    ) -> exp.Expr:
        """The columns of a table that its query may read."""
        key = self.reading.key_of(table)
        assert key is not None
        words = {folded(each.name) for each in query.find_all(exp.Identifier)}
        stars = query.find_all(exp.Star, exp.Columns)
        reads_all = table.alias_column_names or any(
            not isinstance(each.parent, exp.Count) for each in stars
        )
        reads_all = reads_all or any(each.method for each in query.find_all(exp.Join))
        stored = [(each.name, each.type) for each in self.reading.placed[key].columns]
        columns = [each for each in stored if reads_all or folded(each[0]) in words] or stored[:1]
        select = exp.select(*(layout.column(name) for name, _ in columns))
        sql = self._statement(select.from_(exp.table_(key[1], key[0], quoted=True)), columns)
        if isinstance(sql, Untranslatable):
            raise self._refusal(sql)
        rest = {k: v for k, v in table.copy().args.items() if k in ("pivots", "sample", "joins")}
        alias = (
            table.args["alias"].copy() if table.alias else exp.TableAlias(this=table.this.copy())
        )
        return exp.Subquery(this=self._all(sql, columns, MOST_ROWS, why), alias=alias, **rest)

    def _all(
        self, sql: str, columns: Columns, most: int | None, why: Untranslatable | None
    ) -> exp.Select:
        rows = self.fetch(sql if most is None else _limited(sql, most + 1), columns, most)
        if rows is None:
            raise self._refusal(why)
        return rows

    def _refusal(self, why: Untranslatable | None) -> OlapError:
        cause = (
            f"{self.engine.name} cannot compute {why or 'this query'} exactly as olapkit defines "
            f"it, and to compute it here would take more than {MOST_ROWS:,} rows."
        )
        fix = "filter the query, do without that part, or store its value in a column."
        return OlapError("not-on-engine", cause, fix, self.engine.place)


def _limited(statement: str, count: int) -> str:
    return f"{statement} LIMIT {count}"


def _typed(sql: str, kind: str) -> str:
    return "NULL" if kind == NULL else f"CAST({sql} AS {kind})"


def _in_place_of(old: exp.Expr, new: exp.Expr) -> exp.Expr:
    """A bracketed query keeps its brackets and its name."""
    if not isinstance(old, exp.Subquery) or isinstance(new, exp.Subquery):
        return new
    kept = {key: old.copy().args[key] for key in ("alias", "pivots", "sample") if old.args.get(key)}
    return exp.Subquery(this=new, **kept)


def _then(batches: Iterator[pa.RecordBatch], cleaning: ExitStack) -> Iterator[pa.RecordBatch]:
    try:
        yield from batches
    finally:
        with suppress(duckdb.ConnectionException, duckdb.ResourceInUseException):  # given up
            cleaning.close()
