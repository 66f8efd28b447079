"""Recodes baskets by their items' frequency, in the two layouts that the searches read."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from olapkit.kernels.native import Words, kernel, pointer
from olapkit.mining.arrays import MISSING, Ints
from olapkit.mining.compiled import each, empty, spans
from olapkit.mining.patterns.bitsets import BLOCK
from olapkit.mining.patterns.lists import Lists


class Ranked(NamedTuple):
    """Some items alone, coded by their rank.

    `items` has each rank's item. `rows` has each basket's ranks in rising order, and `columns`
    each rank's baskets. Beside each of those, `places` says how many ranks come before it there.
    """

    items: Ints
    rows: Lists
    columns: Lists
    places: Ints


def parts_of(rows: Lists) -> list[Words]:
    """The starts of a few runs of baskets, to work on side by side."""
    size = rows.length * 60_000 // max(len(rows.values), 1) + 1
    return [rows.starts[span.start : span.stop + 1] for span in spans(rows.length, size)]


def counts_by_part(rows: Lists, width: int) -> Words:
    """For each of `parts_of(rows)`, how many of its baskets hold each item."""
    parts = parts_of(rows)
    counts = np.zeros((len(parts), width), np.int64)
    each(
        lambda at: _count(rows.values[parts[at][0] : parts[at][-1]], counts[at]), range(len(parts))
    )
    return counts


def rank(rows: Lists, counts: Words, items: Ints) -> Ranked:
    """Sort each basket by transposing twice, since each transposition is a counting sort."""
    parts, own = parts_of(rows), counts[:, items]
    ranks = np.full(counts.shape[1], MISSING, np.int32)
    ranks[items] = np.arange(len(items))
    cells = int(own.sum())
    columns = Lists.of_sizes(own.sum(axis=0), empty(cells, np.int32))
    ranked = Lists(empty(rows.length + 1, np.int64), empty(cells + BLOCK, np.int32)[:cells])
    places, ranked.starts[-1] = empty(cells, np.int32), cells
    firsts = np.cumsum([0, *(len(part) - 1 for part in parts)])
    offsets = np.cumsum([0, *own.sum(axis=1)])
    begins = np.ascontiguousarray(columns.starts[:-1] + np.cumsum(own, axis=0) - own)

    def place(at: int) -> None:
        filled = np.zeros(len(parts[at]), np.int32)
        _place(
            parts[at], rows.values, ranks, firsts[at], offsets[at], begins[at], begins[at].copy(),
            filled, columns.values, places, *ranked,
        )  # fmt: skip

    each(place, range(len(parts)))
    return Ranked(items, ranked, columns, places)


@kernel
def _count(values: Ints, counts: Words) -> None:
    count = pointer(counts)
    for value in values:
        count[value] += 1


@kernel
def _place(
    starts: Words,
    values: Ints,
    ranks: Ints,
    first: int,
    offset: int,
    begins: Words,
    ends: Words,
    filled: Ints,
    holders: Ints,
    places: Ints,
    new_starts: Words,
    new_values: Ints,
) -> None:
    value, rank_of, end, size = pointer(values), pointer(ranks), pointer(ends), pointer(filled)
    holder, place = pointer(holders), pointer(places)
    new_start, new_value = pointer(new_starts), pointer(new_values)
    for basket in range(len(starts) - 1):
        new_start[first + basket] = offset
        for at in range(starts[basket], starts[basket + 1]):
            code = rank_of[value[at]]
            if code >= 0:
                holder[end[code]] = first + basket
                end[code] += 1
                offset += 1
    for code in range(len(begins)):
        for at in range(begins[code], end[code]):
            basket = holder[at]
            before = place[at] = size[basket - first]
            new_value[new_start[basket] + before] = code
            size[basket - first] = before + 1
