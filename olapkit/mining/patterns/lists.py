"""Many short lists of codes in two arrays: baskets, itemsets, and the baskets of each item."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.kernels.native import Codes, Words
from olapkit.mining.patterns.compiled import Flags, Ints, compiled


class Lists(NamedTuple):
    """List `i` is `values[starts[i]:starts[i + 1]]`."""

    starts: Words
    values: Ints

    @classmethod
    def of_sizes(cls, sizes: Codes, values: Ints) -> Lists:
        return cls(
            np.concatenate([np.zeros(1, np.int64), np.cumsum(sizes, dtype=np.int64)]), values
        )

    @classmethod
    def grouped(cls, keys: Ints, values: Ints, lists: int, width: int) -> Lists:
        """The distinct values, all below `width`, of each key. Negative codes are left out."""
        return cls(*_grouped(keys, values, lists, width))

    @property
    def length(self) -> int:
        return len(self.starts) - 1

    @property
    def sizes(self) -> Words:
        return np.diff(self.starts)

    def at(self, index: int) -> Ints:
        return self.values[self.starts[index] : self.starts[index + 1]]

    def owners(self) -> Ints:
        """The list that each value is in."""
        return np.repeat(np.arange(self.length, dtype=np.int32), self.sizes)

    def take(self, chosen: Codes | Flags) -> Lists:
        """The lists at some positions, or under a mask."""
        positions = np.flatnonzero(chosen) if chosen.dtype == bool else chosen.astype(np.int64)
        return Lists(*_taken(self.starts, self.values, positions))

    def transposed(self, recode: Ints, width: int) -> Lists:
        """For each new code, the lists that hold it, in order. A negative code drops a value."""
        return Lists(*_transposed(self.starts, self.values, recode, width))

    def sums(self, weights: Words) -> Words:
        """The sum of each list's weights, which wraps around."""
        return _sums(self.starts, self.values, weights)

    def to_arrow(self, members: pa.Array) -> pa.ListArray:
        """Lists of members. Text is dictionary-encoded, since each item occurs so often."""
        codes = pa.array(self.values)
        if pa.types.is_string(members.type) or pa.types.is_large_string(members.type):
            values = pa.DictionaryArray.from_arrays(codes, members, safe=False)
        elif pa.types.is_integer(members.type):
            values = pa.array(
                _decoded(self.values, members.to_numpy(zero_copy_only=False, writable=True))
            )
        else:
            values = members.take(codes)
        return pa.ListArray.from_arrays(pa.array(self.starts.astype(np.int32)), values)


@compiled
def _grouped(keys: Ints, values: Ints, lists: int, width: int) -> tuple[Words, Ints]:
    ends = np.zeros(lists + 2, np.int64)
    is_sorted, last = True, -1
    for key in keys:
        ends[key + 1] += 1
        is_sorted &= key >= last
        last = key
    ends = np.cumsum(ends)
    if is_sorted:
        placed = values
    else:
        placed, free = np.empty_like(values), ends.copy()
        for row in range(len(keys) - 1, -1, -1):
            free[keys[row] + 1] -= 1
            placed[free[keys[row] + 1]] = values[row]
    starts, kept, size = np.zeros(lists + 1, np.int64), np.empty(len(keys) + 1, np.int32), 0
    seen_in = np.full(width + 1, -1, np.int32)
    for key in range(lists):
        seen_in[0] = key
        for value in placed[ends[key] : ends[key + 1]]:
            kept[size] = value
            size += seen_in[value + 1] != key
            seen_in[value + 1] = key
        starts[key + 1] = size
    return starts, kept[:size]


@compiled
def _taken(starts: Words, values: Ints, positions: Words) -> tuple[Words, Ints]:
    ends = np.zeros(len(positions) + 1, np.int64)
    for at, position in enumerate(positions):
        ends[at + 1] = ends[at] + starts[position + 1] - starts[position]
    taken = np.empty(ends[-1], np.int32)
    for at, position in enumerate(positions):
        first = starts[position]
        for offset in range(ends[at + 1] - ends[at]):
            taken[ends[at] + offset] = values[first + offset]
    return ends, taken


@compiled
def _transposed(starts: Words, values: Ints, recode: Ints, width: int) -> tuple[Words, Ints]:
    ends = np.zeros(width + 1, np.int64)
    for value in values:
        ends[recode[value] + 1] += 1
    ends[0] = 0
    ends = np.cumsum(ends)
    free, owners = ends.copy(), np.empty(ends[-1], np.int32)
    for owner in range(len(starts) - 1):
        for at in range(starts[owner], starts[owner + 1]):
            code = recode[values[at]]
            if code >= 0:
                owners[free[code]] = owner
                free[code] += 1
    return ends, owners


@compiled
def _sums(starts: Words, values: Ints, weights: Words) -> Words:
    sums = np.zeros(len(starts) - 1, np.int64)
    for owner in range(len(sums)):
        for at in range(starts[owner], starts[owner + 1]):
            sums[owner] += weights[values[at]]
    return sums


@compiled
def _decoded(codes: Ints, members: Codes) -> Codes:
    values = np.empty(len(codes), members.dtype)
    for at in range(len(codes)):
        values[at] = members[np.uint32(codes[at])]
    return values
