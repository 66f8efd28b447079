"""Reads what has typed columns already: Parquet, SELECTs, and Arrow, pandas and Polars objects."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from olapkit.loading.sources.columns import ROW, identifier
from olapkit.loading.sources.inputs import Input
from olapkit.loading.sources.raw import FILE, Raw, Scratch, path_list, spell

_NO_TYPE = '"NULL"'


def read_parquet(input_: Input, scratch: Scratch) -> Raw:
    """Select from the file itself, without a copy."""
    assert input_.path
    scan = f"read_parquet({path_list([input_.path])}, hive_partitioning = false)"
    names, types = _describe(scratch, scan)
    # Folders such as year=2024 add columns, but must not replace any that the file has.
    keys = {part.partition("=")[0].lower() for part in input_.path.parent.parts if "=" in part}
    if keys and keys.isdisjoint(map(str.lower, names)):
        scan = f"read_parquet({path_list([input_.path])})"
        names, types = _describe(scratch, scan)
    columns = _renamed(names, types)
    if any(name.lower() in ("file_row_number", FILE) for name in names):
        return Raw(f"SELECT {columns} FROM {scan}", names, types)  # these hide DuckDB's own
    select = f"SELECT {columns}, file_row_number AS {ROW}, {FILE} FROM {scan}"
    return Raw(select, names, types, numbered=True)


def read_frame(input_: Input, scratch: Scratch) -> Raw:
    """Copy the rows, because a stream can be read only once."""
    import pyarrow as pa

    data = input_.data
    if not hasattr(data, "__arrow_c_stream__"):
        data = data.collect()
    pandas = sys.modules.get("pandas")
    try:
        if pandas and isinstance(data, pandas.DataFrame):
            data = _from_pandas(data)
        reader = pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        cause = f"These are not rows that Arrow can hold: {error}."
        raise input_.error("bad-source", cause, "give a table with one type a column.") from None
    with scratch.arrow(reader) as view:
        aliases, types = _describe(scratch, view)
        table = scratch.store(f"SELECT {_renamed(aliases, types)} FROM {view}")
    return Raw(f"SELECT *, rowid AS {ROW} FROM {table}", reader.schema.names, types, numbered=True)


def read_select(input_: Input, scratch: Scratch) -> Raw:
    """Run a SELECT over the committed tables of the connection's database."""
    names, types = _describe(scratch, f"({input_.select})")
    table = scratch.store(f"SELECT {_renamed(names, types)} FROM ({input_.select})")
    return Raw(f"SELECT *, rowid AS {ROW} FROM {table}", names, types, numbered=True)


def _from_pandas(frame: Any) -> Any:
    """A named index is data, and NaN is NULL. A column of mixed objects becomes text."""
    import pyarrow as pa

    if levels := [name for name in frame.index.names if name and name not in frame.columns]:
        frame = frame.reset_index(levels)
    arrays = []
    for _, series in frame.items():
        try:
            arrays.append(pa.array(series, from_pandas=True))
        except (pa.ArrowException, OverflowError):
            values = zip(series, series.isna(), strict=True)
            arrays.append(pa.array([None if absent else spell(v) for v, absent in values]))
    return pa.Table.from_arrays(arrays, [str(name) for name in frame.columns])


def _describe(scratch: Scratch, relation: str) -> tuple[list[str], list[str | None]]:
    described = scratch.cursor.sql(f"SELECT * FROM {relation}")
    types = [None if str(type_) == _NO_TYPE else str(type_) for type_ in described.types]
    return described.columns, types


def _renamed(names: Sequence[str], types: Sequence[str | None]) -> str:
    return ", ".join(
        f"{identifier(name) if type_ else 'NULL::VARCHAR'} AS c{index}"
        for index, (name, type_) in enumerate(zip(names, types, strict=True))
    )
