"""Columns as numpy arrays: members and groups of rows as dense codes, and numbers as floats."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from olapkit.errors import OlapError
from olapkit.output.values import is_number

Floats: TypeAlias = NDArray[np.float64]
Flags: TypeAlias = NDArray[np.bool_]
Codes: TypeAlias = NDArray[np.int64]
Ints: TypeAlias = NDArray[np.int32]

MISSING = -1


class Coded(NamedTuple):
    """Each row's position in `members`, which are distinct and sorted, or `MISSING`."""

    codes: Ints
    members: pa.Array

    def decode(self, codes: NDArray[np.integer]) -> pa.Array:
        return self.members.take(pa.array(codes, mask=codes < 0))


def encode(column: pa.Array | pa.ChunkedArray) -> Coded:
    """Code a column. NULL and NaN are missing."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, pc.add(column, 0))  # -0.0 is 0.0
    if pa.types.is_nested(column.type):
        cause = f"A column of {column.type} has no members to count."
        raise OlapError("bad-value", cause, "name a column of single values.")
    if pa.types.is_signed_integer(column.type) and len(column) and not column.null_count:
        low, high = (each.as_py() for each in pc.min_max(column).values())
        if high - low < 2 * len(column):
            return _encode_range(column, low, high)
    found = pc.dictionary_encode(column)
    found = found.combine_chunks() if isinstance(found, pa.ChunkedArray) else found
    order = pc.sort_indices(found.dictionary).to_numpy()
    ranks = np.full(len(order) + 1, MISSING, np.int32)
    ranks[order] = np.arange(len(order))
    return Coded(ranks[found.indices.fill_null(MISSING).to_numpy()], found.dictionary.take(order))


def _encode_range(column: pa.Array | pa.ChunkedArray, low: int, high: int) -> Coded:
    """Integers that lie close together need neither hashing nor sorting."""
    is_used, codes, end = np.zeros(high - low + 1, bool), np.empty(len(column), np.int32), 0
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    parts = [each.to_numpy().astype(np.int64, copy=False) for each in chunks]
    for part in parts:
        is_used[part - low if low else part] = True
    ranks = np.cumsum(is_used, dtype=np.int32) - 1
    for part in parts:
        out = codes[end : (end := end + len(part))]
        if ranks[-1] == high - low:
            np.subtract(part, low, out=out, casting="unsafe")
        else:
            ranks.take(part - low if low else part, out=out, mode="clip")
    return Coded(codes, pa.array(np.flatnonzero(is_used) + low, column.type))


def combined(columns: Sequence[pa.ChunkedArray]) -> Coded:
    """Code several columns as one, which is missing where any of them is."""
    parts = [encode(column) for column in columns]
    if len(parts) == 1:
        return parts[0]
    codes = parts[0].codes
    for part in parts[1:]:
        pairs = codes.astype(np.int64) * len(part.members) + part.codes
        codes, distinct = encode(pa.array(pairs, mask=(codes < 0) | (part.codes < 0)))
    examples = np.zeros(len(distinct) + 1, np.int64)
    examples[codes] = np.arange(len(codes))
    labels = [part.decode(part.codes[examples[:-1]]).cast(pa.string()) for part in parts]
    return Coded(codes, pc.binary_join_element_wise(*labels, ", "))


def encode_together(first: pa.ChunkedArray, second: pa.ChunkedArray) -> Coded:
    """Code two columns, end to end."""
    return encode(end_to_end(first, second))


def end_to_end(*columns: pa.ChunkedArray) -> pa.ChunkedArray:
    """One column of all the values, in which 2 is 2.0. It is text if their types do not mix."""
    scales = [each.type.scale for each in columns if pa.types.is_decimal(each.type)]
    try:
        # Arrow would fit integers into a decimal that is too narrow for them.
        widened = (
            each.cast(pa.decimal128(38, max(scales))) if pa.types.is_integer(each.type) else each
            for each in columns
        )
        tables = [pa.table({"end": each}) for each in (widened if scales else columns)]
        return pa.concat_tables(tables, promote_options="permissive")["end"]
    except pa.ArrowException:
        return pa.chunked_array([each.cast(pa.string()) for each in columns])


def group(table: pa.Table, names: Sequence[str]) -> tuple[Codes, Codes]:
    """Each row's group by the named columns, and each group's first row. NULL meets NULL."""
    return combine([encode(table[name]).codes + 1 for name in names], table.num_rows)


def combine(columns: Iterable[NDArray[np.integer[Any]]], size: int) -> tuple[Codes, Codes]:
    """Groups of equal codes, numbered in the order in which they first occur."""
    codes, span = np.zeros(size, np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        codes, span = codes * width + column, span * width
        if span > 4 * size + 1024:
            distinct, codes = np.unique(codes, return_inverse=True)
            span = len(distinct)
    firsts = np.full(span, size)
    np.minimum.at(firsts, codes, np.arange(size))
    firsts = np.sort(firsts[firsts < size])
    numbers = np.zeros(span, np.int64)
    numbers[codes[firsts]] = np.arange(len(firsts))
    return numbers[codes], firsts


def positions(table: pa.Table, among: pa.Table, names: Sequence[str]) -> Codes:
    """Where each row of `table` is among some distinct rows, or -1."""
    both = pa.concat_tables(
        [among.select(names), table.select(names)], promote_options="permissive"
    )
    found = group(both, names)[0][among.num_rows :]
    return np.where(found < among.num_rows, found, -1)


def floats(column: pa.Array | pa.ChunkedArray, name: str) -> Floats:
    """A column of numbers or truth values, with NaN for NULL."""
    if not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
        raise OlapError("not-a-number", f"'{name}' does not hold numbers.", "name one that does.")
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
