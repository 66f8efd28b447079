"""What every mining method returns."""

from __future__ import annotations

import html
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pyarrow as pa

from olapkit import output
from olapkit.api import Query, Result
from olapkit.api.saving import save_table
from olapkit.errors import OlapError
from olapkit.output import Shape
from olapkit.output.values import without_controls


class Mined(Result):
    """A table that has been computed, under a `summary` of a line or more.

    `formats` gives number formats by column, for display only. A subclass adds what else its
    method finds, and a `plot` where a picture helps.
    """

    unshown: tuple[str, ...] = ()
    """Columns that are too bulky for a screen. Files and conversions have them."""

    def __init__(
        self, q: Query, table: pa.Table, summary: str = "", formats: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(q.warehouse)
        self.query, self.table, self.summary, self.formats = q, table, summary, formats or {}

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __bool__(self) -> bool:
        return True

    @property
    def shape(self) -> Shape:
        return Shape(formats=self.formats)

    def to_arrow(self) -> pa.Table:
        return self.table

    def to_reader(self, *, spread: bool = False) -> pa.RecordBatchReader:
        return self.table.to_reader(max_chunksize=8192)

    def save(self, name: str, *, replace: bool = False) -> None:
        """Keep the rows in the warehouse as the table `saved.NAME`, which loads leave alone."""
        save_table(self.warehouse, name, self.table, replace=replace)

    def plot(self, kind: str | None = None, title: str = "") -> Any:
        raise OlapError("no-picture", "This result has no picture.", "show it as a table.")

    def write(self, path: str | Path | None = None, format: str | None = None) -> None:
        """Write the rows to a file or standard output. There, a table has the summary above it."""
        reader = self.to_reader()
        if not path and format in (None, "table"):
            sys.stdout.write(self._heading())
            if self.unshown:
                reader = self.table.drop_columns(self.unshown).to_reader(max_chunksize=8192)
        output.write(reader, self.shape, format, Path(path) if path else None)

    def _heading(self) -> str:
        return f"{without_controls(self.summary)}\n\n" if self.summary else ""

    def _first_rows(self) -> tuple[pa.Table, Shape]:
        return self.table.drop_columns(self.unshown).slice(0, 1000), self.shape

    def __str__(self) -> str:
        return self._heading() + super().__str__()

    def _repr_html_(self) -> str:
        heading = f"<pre>{html.escape(self.summary)}</pre>" if self.summary else ""
        return heading + (super()._repr_html_() or "")
