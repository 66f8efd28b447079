"""The next state of a warehouse on a server."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import pyarrow as pa

from olapkit.layout.tables import INTERNAL
from olapkit.storage.catalog import Catalog
from olapkit.storage.database import Away, Draft, Ranges
from olapkit.storage.engine import Connection, Limits
from olapkit.storage.remote.manifest import Holding, Manifest, Piece, plain_name
from olapkit.storage.remote.opening import open_state
from olapkit.storage.remote.placement import Placed, PlacedColumn, TableKey
from olapkit.storage.remote.shipping import Shipment
from olapkit.storage.remote.snapshot import RemoteSnapshot
from olapkit.storage.remote.transport import Cargo, Transport
from olapkit.storage.remote.workshop import (
    MAIN,
    RECORDS,
    SAVED_LEVEL,
    Workshop,
    pack_macros,
    pack_records,
    unpack_records,
)


class RemoteDraft(Draft):
    """`connection` is the workshop's. `kept` has the next state's tables, and `made` the new ones."""

    def __init__(
        self,
        connection: Connection,
        transport: Transport,
        before: Manifest | None,
        number: int,
        limits: Limits,
    ) -> None:
        super().__init__(connection, before.catalog if before else None)
        self.transport, self.engine, self.number = transport, transport.engine, number
        self.kept: dict[TableKey, Holding] = dict(before.holdings) if before else {}
        self.borrowed = dict(before.borrowed) if before else {}
        self.made: list[str] = []
        self.snapshot: RemoteSnapshot | None = None
        self._limits, self._token = limits, os.urandom(6).hex()
        self._macros = list(before.macros.values()) if before else []
        connection.execute(f"CREATE SCHEMA {INTERNAL}")
        self.workshop = Workshop(connection, transport, self.kept)
        unpack_records(connection, before.records if before else {})

    def confine(self, paths: Iterable[str | Path] = ()) -> None:
        super().confine(paths)
        while self._macros:  # stored SQL, which must not run any sooner
            self.connection.execute(self._macros.pop())

    def fetch_for(self, sql: str) -> None:
        if INTERNAL in sql or SAVED_LEVEL in sql:
            self.workshop.fetch_internal()
        self.workshop.fetch_named(sql)

    def fetch(self, table: str, ranges: Ranges | None = None) -> None:
        self.workshop.fetch((MAIN, table), ranges)

    def away(self, table: str) -> Away | None:
        holding = self.workshop.away((MAIN, table))
        if holding is None or not holding.pieces:
            return None
        filled = frozenset(name for piece in holding.pieces for name in piece.filled)
        return Away(holding.pieces[-1].end, filled)

    def shipped(self, catalog: Catalog) -> RemoteSnapshot:
        """Send what changed, and open the unpublished state. Stored tables must not change after."""
        if self.snapshot is None:
            self._ship(catalog)
            self.snapshot = open_state(self.transport, self._manifest(catalog), (), self._limits)
        self.snapshot.catalog = catalog
        return self.snapshot

    def conclude(self) -> Manifest:
        """The manifest of the next state, all of whose tables are on the server."""
        assert self.catalog
        self.confine()
        if self.snapshot is None:
            self._ship(self.catalog)
        return self._manifest(self.catalog)

    def _ship(self, catalog: Catalog) -> None:
        for key in self.workshop.tables():
            is_borrowed = key[0] == MAIN and key[1] in self.borrowed
            if not is_borrowed and not (key[0] == INTERNAL and key[1] in RECORDS):
                labels = _labels(catalog, key)
                self.fetch_for(" ".join(labels))
                shipment = Shipment(self.workshop, key, labels, self.new_name)
                self.kept[key] = shipment.send(self.kept.get(key))

    def _manifest(self, catalog: Catalog) -> Manifest:
        here = self.workshop.tables()
        kept = {key: each for key, each in self.kept.items() if key in here or not each.stored}
        has_levels = any(name.startswith(SAVED_LEVEL) for _, name in here)
        macros = pack_macros(self.connection) if has_levels else {}
        records = pack_records(self.connection)
        return Manifest(self.number, catalog, kept, records, macros, borrowed=self.borrowed)

    def new_name(self, hint: str) -> str:
        """The name for a table that is about to be made. It is dropped unless the state uses it."""
        self.made.append(
            f"_olapkit_{self.number}_{self._token}_{len(self.made)}_{plain_name(hint, 24)}"
        )
        return self.made[-1]

    def create(self, hint: str, select: str) -> tuple[str, int]:
        """Make a physical table from the engine's SQL. Returns its name and its number of rows."""
        table = self.new_name(hint)
        return table, self.transport.create(table, select)

    def upload(self, hint: str, rows: pa.Table | pa.RecordBatchReader) -> str:
        """Make a physical table of these rows, whose columns have lower-case names."""
        table, rows = self.new_name(hint), pa.table(rows)
        self.connection.register("_uploading", rows)
        described = self.connection.execute("DESCRIBE _uploading").fetchall()
        columns = [PlacedColumn(name, kind, name) for name, kind, *_ in described]
        self.transport.upload(table, Cargo(self.connection, "FROM _uploading", columns, len(rows)))
        self.connection.unregister("_uploading")
        return table

    def keep(self, key: TableKey, placed: Placed, tables: Sequence[str]) -> None:
        """Give this state and later ones a logical table, which these physical ones make up."""
        self.kept[key] = Holding(placed, tuple(map(Piece, tables)))
        if self.snapshot:
            self.snapshot.place(key, placed)

    def forget(self, key: TableKey) -> None:
        self.kept.pop(key, None)


def _labels(catalog: Catalog, key: TableKey) -> Mapping[str, str]:
    """The SQL of a table's saved levels, by the names of their macros."""
    table = catalog.schema.tables.get(key[1]) if key[0] == MAIN else None
    texts = (level.column for level in table.levels.values()) if table else ()
    return {text.partition("(")[0]: text for text in texts if text.startswith(SAVED_LEVEL)}
