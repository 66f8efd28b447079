"""Many short lists of codes in two arrays: baskets, itemsets, and the baskets of each item."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.kernels.native import Codes, Words, ahead, kernel, pointer
from olapkit.mining.arrays import Flags, Ints
from olapkit.mining.compiled import compiled, empty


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
        if not _is_sorted(keys):
            keys, values = _sorted(keys, values, lists)
        ends, kept = np.zeros(lists + 1, np.int64), empty(len(keys) + 1, np.int32)
        size = _distinct(keys, values, np.full(width + 1, -1, np.int32), ends, kept)
        return cls(np.maximum.accumulate(ends), kept[:size])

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
        """Lists of members, dictionary-encoded, since each occurs so often."""
        values = pa.DictionaryArray.from_arrays(pa.array(self.values), members, safe=False)
        starts = pa.array(self.starts).cast(pa.int32())
        return pa.ListArray.from_arrays(starts, values)


@kernel
def _is_sorted(keys: Ints) -> bool:
    falls, key = 0, pointer(keys)
    for row in range(1, len(keys)):
        falls += key[row] < key[row - 1]
    return falls == 0


@compiled
def _sorted(keys: Ints, values: Ints, lists: int) -> tuple[Ints, Ints]:
    free = np.zeros(lists + 2, np.int64)
    for key in keys:
        free[key + 2] += 1
    free = np.cumsum(free)
    new_keys, new_values = np.empty(len(keys), np.int32), np.empty(len(keys), np.int32)
    for row, key in enumerate(keys):
        new_keys[free[key + 1]], new_values[free[key + 1]] = key, values[row]
        free[key + 1] += 1
    return new_keys, new_values


@kernel
def _distinct(keys: Ints, values: Ints, seen: Ints, ends: Words, kept: Ints) -> int:
    """Drop repeats and negative codes from rows in the order of their keys, with no branch."""
    seen_in, end, out, size = ahead(pointer(seen), 1), ahead(pointer(ends), 1), pointer(kept), 0
    for row in range(len(keys)):
        key, value = keys[row], values[row]
        out[size] = value
        size += (seen_in[value] != key) & (key | value >= 0)
        seen_in[value], end[key] = key, size
    return size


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
