"""Inverted indexes over small groups of levels, which find a few rows among many levels' worth.

After Li, Han and Gonzalez, "High-dimensional OLAP: a minimal cubing approach" (2004). A *fragment*
lists the rows of each cell of its levels, so all fragments together grow with the number of levels,
where a cube grows with its power. A query costs about as much as the rows of its narrowest filter.

Unlike the paper, we keep lists for a fragment's finest cells only, as coarser ones are their
unions. Common members, whose lists are too long to intersect, also get a bitmap.
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from operator import itemgetter
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from olapkit.kernels.native import Codes, Words, ahead, kernel, lowest_bit, pointer

Filter: TypeAlias = NDArray[np.int32]
"""A number for each member of a level, which is negative unless the member is kept."""

_COMMON = 64
"""A member is common if it has one row in so many. Its bitmap is then twice its list at most."""


class Level(NamedTuple):
    """A level's code in each cell and row, each member's count, and the common ones' bitmaps."""

    of_cells: Codes
    of_rows: Codes
    counts: Sequence[int]
    bitmaps: Mapping[int, Words]


class Fragment(NamedTuple):
    """Cell `i` has the `rows` from `starts[i]` to `starts[i + 1]`. Each row is in one cell."""

    starts: Words
    rows: Codes
    levels: Mapping[int, Level]

    @classmethod
    def of(
        cls, starts: Words, rows: Codes, codes: Mapping[int, Codes], sizes: Mapping[int, int]
    ) -> Self:
        """A fragment whose cells have these `codes`, by level."""
        lengths, levels = np.diff(starts), {}
        cells = np.empty(len(rows), np.int32)
        cells[rows] = np.arange(len(lengths), dtype=np.int32).repeat(lengths)
        for level, size in sizes.items():
            of_cells = codes[level].astype(np.min_scalar_type(size - 1))
            of_rows = of_cells.take(cells)
            counts = np.bincount(of_cells, lengths, size).astype(np.int64)
            common = np.flatnonzero(counts * _COMMON >= len(rows)).tolist()
            bitmaps = {code: _bitmap(of_rows == code) for code in common}
            levels[level] = Level(of_cells, of_rows, counts.tolist(), bitmaps)
        return cls(starts.astype(np.int64), rows.astype(np.uint32), levels)


def _bitmap(chosen: NDArray[np.bool_]) -> Words:
    packed = np.packbits(chosen, bitorder="little")
    return np.pad(packed, (0, -len(packed) % 8)).view("<i8")


def candidates(filters: Mapping[int, tuple[Fragment, Filter]]) -> tuple[Words, set[int]]:
    """Rows among which are all that pass one or more filters, and the levels that they do pass."""
    bitmaps: dict[int, Words] = {}
    counts, rare = [], {}
    for level, (fragment, kept) in filters.items():
        own, only = fragment.levels[level], _only_member(kept)
        if only in own.bitmaps:
            bitmaps[level] = own.bitmaps[only]
            counts.append(own.counts[only])
        elif only < 0 and (codes := _members(kept)) and own.bitmaps.keys() >= codes:
            bitmaps[level] = reduce(np.bitwise_or, map(own.bitmaps.__getitem__, codes))
            counts.append(sum(map(own.counts.__getitem__, codes)))
        else:
            rare[id(fragment)] = fragment
    if rare:
        length, fragment, cells = min(
            (_cells(each, filters) for each in rare.values()), key=itemgetter(0)
        )
        total = len(fragment.rows)
        if length <= total * math.prod(count / total for count in counts):
            rows = np.empty(length, np.int64)
            _join_lists(fragment.starts, fragment.rows, cells, rows)
            return rows, filters.keys() & fragment.levels.keys()
    first, *rest = bitmaps.values()
    while len(rest) > 3:
        first = first & rest.pop()
    rows, scratch = np.empty(min(counts), np.int64), np.empty(2 * len(first), np.int64)
    second, third, fourth, *_ = *rest, first, first, first
    return rows[: _intersect(first, second, third, fourth, scratch, rows)], set(bitmaps)


def _cells(
    fragment: Fragment, filters: Mapping[int, tuple[Fragment, Filter]]
) -> tuple[int, Fragment, Words]:
    """A fragment's cells that pass its levels' filters, after the number of their rows."""
    passing = (
        filters[at][1].take(own.of_cells) >= 0
        for at, own in fragment.levels.items()
        if at in filters
    )
    cells = reduce(np.logical_and, passing).nonzero()[0]
    return int((fragment.starts[cells + 1] - fragment.starts[cells]).sum()), fragment, cells


def _members(kept: Filter) -> set[int]:
    return set(np.flatnonzero(kept >= 0).tolist())


@kernel
def _only_member(kept: Filter) -> int:
    """The one member that a filter keeps, or -1 if it keeps none or several."""
    found, count = 0, 0
    for member in range(len(kept)):
        if kept[member] >= 0:
            found, count = member, count + 1
    return found if count == 1 else -1


@kernel
def _intersect(a: Words, b: Words, c: Words, d: Words, scratch: Words, rows: Words) -> int:
    """List the rows that are in all four bitmaps, and count them."""
    words, firsts, out = pointer(scratch), ahead(pointer(scratch), len(a)), pointer(rows)
    used = found = 0
    for at in range(len(a)):  # No branch could be predicted here.
        bits = pointer(a)[at] & pointer(b)[at] & pointer(c)[at] & pointer(d)[at]
        words[used], firsts[used] = bits, at * 64
        used += bits != 0
    for at in range(used):
        bits = words[at]
        while bits:
            out[found] = firsts[at] + lowest_bit(bits)
            found += 1
            bits &= bits - 1
    return found


@kernel
def _join_lists(starts: Words, lists: Codes, cells: Words, rows: Words) -> None:
    out, found = pointer(rows), 0
    for index in range(len(cells)):
        for at in range(starts[cells[index]], starts[cells[index] + 1]):
            out[found] = pointer(lists)[at]
            found += 1
