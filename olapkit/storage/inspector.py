"""Asks the engine about types, small columns and sizes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from olapkit.storage.engine import DATABASE, Connection, explained


class EngineInspector:
    """Answers planning's questions on whichever connection `connect` gives."""

    def __init__(self, connect: Callable[[], Connection]) -> None:
        self._connect = connect

    def type_of(self, select: str) -> str:
        with explained():
            return str(self._connect().sql(select).types[0])

    def column(self, select: str) -> list[Any]:
        with explained():
            return [value for (value,) in self._connect().execute(select).fetchall()]


def bytes_on_disk(connection: Connection, table: str) -> int:
    """The size of the blocks that hold a table, which is 0 in memory. Checkpoint first."""
    blocks = connection.execute(
        """SELECT count(DISTINCT block) * (
               SELECT block_size FROM pragma_database_size() WHERE database_name = $2)
           FROM (SELECT unnest([block_id] || additional_block_ids) AS block
                 FROM pragma_storage_info($1))
           WHERE block >= 0""",
        [table, DATABASE],
    )
    return int(blocks.fetchall()[0][0])
