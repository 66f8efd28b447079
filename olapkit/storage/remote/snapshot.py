"""One state of a warehouse on a server."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from olapkit.layout.tables import INTERNAL, quote
from olapkit.schema.expressions import DUCKDB
from olapkit.storage import engine as local
from olapkit.storage.catalog import Catalog
from olapkit.storage.database import Snapshot, Version
from olapkit.storage.engine import Connection, Limits
from olapkit.storage.remote.engine import Engine
from olapkit.storage.remote.federation import Federation
from olapkit.storage.remote.placement import Placed, TableKey


class RemoteSnapshot(Snapshot):
    """Tables in an engine, and their *shadow*: a local DuckDB that knows their names and types.

    `connection` is the shadow's. A placed table binds there, but reading it raises, unless it is
    held. Any other table that is made in the shadow can be read along with the placed ones.
    """

    def __init__(
        self,
        engine: Engine,
        catalog: Catalog,
        version: Version,
        placed: Mapping[TableKey, Placed],
        limits: Limits,
    ) -> None:
        shadow = local.connect(None, limits)
        local.confine(shadow)
        super().__init__(shadow, catalog, version)
        self.engine = engine
        self.placed: dict[TableKey, Placed] = {}
        self.held: set[TableKey] = set()
        self.sources: dict[str, str | None] = {}
        """The version of each table that rests on tables in place, or None if it has none."""
        self.known_types: dict[str, str] = {}
        self._holding = threading.Lock()
        shadow.execute(f"CREATE SCHEMA {INTERNAL}")
        for key, each in placed.items():
            self.place(key, each)

    def place(self, key: TableKey, placed: Placed) -> None:
        """Make a table of the engine readable under a logical name."""
        columns = ", ".join(f"NULL::{each.type} AS {quote(each.name)}" for each in placed.columns)
        self.connection.execute(
            f"""CREATE SCHEMA IF NOT EXISTS {quote(key[0])};
                CREATE OR REPLACE VIEW {_name(key)} AS SELECT {columns} FROM range(1)
                WHERE error('This table is on the server, and was read without asking there.')"""
        )
        self.placed[key] = placed

    def hold(self, key: TableKey) -> None:
        """Copy a small table into the shadow, once. What reads only such tables stays local."""
        with self._holding:
            if key in self.held:
                return
            table = exp.table_(key[1], db=key[0], quoted=True)
            rows = self.table(exp.select("*").from_(table))
            columns = ", ".join(f"{quote(c.name)} {c.type}" for c in self.placed[key].columns)
            with self.cursor() as connection:
                connection.register("_fetched", rows).execute(
                    f"""BEGIN; DROP VIEW {_name(key)}; CREATE TABLE {_name(key)} ({columns});
                        INSERT INTO {_name(key)} FROM _fetched; COMMIT"""
                )
            self.held.add(key)

    def read(self, tree: exp.Expr, connection: Connection | None = None) -> pa.RecordBatchReader:
        """DuckDB's answer to a SELECT over logical tables, with the heavy work in the engine.

        `connection` is the one on which the tree's Arrow tables are registered.
        """
        return Federation(self, connection or self.cursor(), tree.copy()).read()

    def table(
        self, select: str | exp.Expr, connection: Connection | None = None, *, copy: bool = True
    ) -> pa.Table:
        """Like `read`, but all at once. Without `copy`, a tree is used up."""
        tree = (
            DUCKDB.parse(select)[0]
            if isinstance(select, str)
            else select.copy()
            if copy
            else select
        )
        assert tree is not None
        return Federation(self, connection or self.connection, tree).read(at_once=True).read_all()

    def translate(
        self,
        tree: exp.Expr,
        names: Sequence[str] | None = None,
        connection: Connection | None = None,
    ) -> str:
        """A whole SELECT in the engine's SQL, with its columns called `names`, or else refused."""
        return Federation(self, connection or self.connection, tree.copy()).translate(names)

    def interrupt(self, thread: int) -> None:
        self.engine.interrupt(thread)
        super().interrupt(thread)


def _name(key: TableKey) -> str:
    return ".".join(map(quote, key))
