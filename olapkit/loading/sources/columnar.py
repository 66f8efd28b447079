"""Reads what has typed columns already: Parquet, SELECTs, and Arrow, pandas and Polars objects."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from decimal import MAX_PREC, Context, Decimal
from typing import Any

from olapkit.loading.sources.columns import FLOAT, ROW, identifier
from olapkit.loading.sources.inputs import Input
from olapkit.loading.sources.raw import FILE, Raw, Scratch, path_list, spell
from olapkit.schema.sources import MAX_DIGITS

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
    too_wide = f"FROM parquet_schema({path_list([input_.path])}) WHERE precision > {MAX_DIGITS}"
    if FLOAT in types and scratch.rows(too_wide):
        return _with_wide_decimals(input_, scratch, scan, names, types)
    columns = _renamed(names, types)
    if any(name.lower() in ("file_row_number", FILE) for name in names):
        return Raw(f"SELECT {columns} FROM {scan}", names, types)  # these hide DuckDB's own
    select = f"SELECT {columns}, file_row_number AS {ROW}, {FILE} FROM {scan}"
    return Raw(select, names, types, numbered=True)


def _with_wide_decimals(
    input_: Input, scratch: Scratch, scan: str, names: list[str], types: list[str | None]
) -> Raw:
    """DuckDB would round decimals of over 38 digits to floats, so Arrow reads those, as text."""
    import pyarrow.parquet as pq

    def digits(value: Decimal | None) -> str | None:
        if value is None:
            return None
        return spell(value.normalize(Context(prec=MAX_PREC)), input_.source.decimal)

    with pq.ParquetFile(input_.path) as file:
        fields = enumerate(file.schema_arrow)
        wide = {at: f.name for at, f in fields if getattr(f.type, "precision", 0) > MAX_DIGITS}
        batches = file.iter_batches(columns=list(wide.values()))
        rows = ([*map(digits, row.values())] for each in batches for row in each.to_pylist())
        texts = scratch.spool(rows, list(wide.values()))
    columns = [f"typed.c{at}" for at in range(len(names))]
    for position, at in enumerate(wide):
        columns[at], types[at] = f"texts.c{position} AS c{at}", None
    select = f"""SELECT {", ".join(columns)}
        FROM (SELECT {_renamed(names, types)} FROM {scan}) typed POSITIONAL JOIN ({texts}) texts"""
    return Raw(select, names, types, is_number=lambda _: True)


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
