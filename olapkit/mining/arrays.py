"""Columns as numpy arrays: members as dense codes, and numbers as floats."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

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


def floats(column: pa.Array | pa.ChunkedArray, name: str) -> Floats:
    """A column of numbers or truth values, with NaN for NULL."""
    if not (is_number(column.type) or column.type in (pa.bool_(), pa.null())):
        raise OlapError("not-a-number", f"'{name}' does not hold numbers.", "name one that does.")
    return np.asarray(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
