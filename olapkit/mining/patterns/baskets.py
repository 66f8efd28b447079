"""A query's rows as baskets of items."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import counted
from olapkit.kernels.native import Words
from olapkit.mining.arrays import MISSING, Coded, combined, encode, floats
from olapkit.mining.compiled import each
from olapkit.mining.methods import bad_value, within
from olapkit.mining.patterns.lists import Lists
from olapkit.mining.patterns.ranking import Ranked, counts_by_part, rank
from olapkit.mining.reading import read, title
from olapkit.output.values import plain


@dataclass(frozen=True)
class Baskets:
    """Each basket's distinct items, as positions in `members`.

    `ranges` has the codes that came from each column. `left_out` counts rows without a basket.
    """

    rows: Lists
    members: pa.Array
    ranges: Mapping[str, range] = field(default_factory=dict)
    left_out: int = 0

    def __len__(self) -> int:
        return self.rows.length

    @cached_property
    def _counts_by_part(self) -> Words:
        return counts_by_part(self.rows, len(self.members))

    @cached_property
    def counts(self) -> Words:
        """How many baskets hold each item."""
        counts: Words = self._counts_by_part.sum(axis=0)
        return counts

    def ranked(self, least: int, first: Sequence[int] = ()) -> Ranked:
        """Rank the items that reach a count. Those in `first` come before all others."""
        order = np.flatnonzero(self.counts >= least)
        order = order[np.argsort(-self.counts[order], kind="stable")]
        if first:
            order = np.concatenate([first, order[~np.isin(order, first)]])
        items = order[self.counts[order] >= least].astype(np.int32)
        return rank(self.rows, self._counts_by_part, items)

    def describe(self, noun: str = "basket") -> str:
        """Such as "9,835 baskets"."""
        note = f" ({counted(self.left_out, 'row')} without one left out)" if self.left_out else ""
        return counted(len(self), noun) + note


class Lines(NamedTuple):
    """Rows before they are grouped: each one's basket, and its member of each item column."""

    baskets: Coded
    items: dict[str, Coded]

    def grouped(self, names: Sequence[str] = ()) -> Baskets:
        """Baskets of these columns' items, or of all. Several columns give `name=value` items."""
        chosen = {name: self.items[name] for name in names or self.items}
        keys, count = self.baskets.codes, len(self.baskets.members)
        ranges, first = {}, 0
        for name, column in chosen.items():
            ranges[name] = range(first, first := first + len(column.members))
        if len(chosen) == 1:
            ((codes, members),) = chosen.values()
        else:
            shifted = (
                np.where(c.codes < 0, MISSING, c.codes + ranges[n].start) for n, c in chosen.items()
            )
            keys, codes = np.tile(keys, len(chosen)), np.concatenate(list(shifted))
            members = pa.concat_arrays([labelled(n, c.members) for n, c in chosen.items()])
        left_out = int(np.count_nonzero(self.baskets.codes < 0))
        return Baskets(Lists.grouped(keys, codes, count, len(members)), members, ranges, left_out)


def read_lines(
    q: Query,
    basket: Sequence[str],
    items: Sequence[str],
    bands: Mapping[str, int] | None = None,
) -> Lines:
    """Read the columns that name a basket and its items. Without the first, each row is one."""
    if not items:
        raise bad_value("item", list(items), "name a level or a column.")
    for name, count in (bands or {}).items():
        within("bands", count, 2, 1000)
        if name not in map(title, items):
            raise bad_value("bands", name, "name a column that is given as an item too.")
    names = {str(at): name for at, name in enumerate((*basket, *items))}
    table = read(q, names, ordered=not basket)
    keys, values = table.columns[: len(basket)], table.columns[len(basket) :]

    def code(at: int) -> Coded:
        if at < 0:
            return combined(keys) if keys else _numbered(len(table))
        name = title(items[at])
        count = (bands or {}).get(name)
        return _banded(values[at], name, count) if count else encode(values[at])

    baskets, *coded = each(code, range(-1, len(items)))
    return Lines(baskets, dict(zip(map(title, items), coded, strict=True)))


def labelled(name: str, members: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(name, members.cast(pa.string()), "=")


def _numbered(count: int) -> Coded:
    numbers = np.arange(count, dtype=np.int32)
    return Coded(numbers, pa.array(numbers))


def _banded(column: pa.ChunkedArray, name: str, count: int) -> Coded:
    """Ranges with about the same number of rows, each named by its least and greatest value."""
    floats(column.slice(0, 0), name)
    codes, members = encode(column)
    rows = np.bincount(codes[codes >= 0], minlength=len(members))
    shares = (2 * np.cumsum(rows) - rows) * count // max(2 * rows.sum(), 1)
    _, firsts, bands = np.unique(shares, return_index=True, return_inverse=True)
    lasts = np.append(firsts, len(members))[1:] - 1
    ends = zip(members.take(firsts).to_pylist(), members.take(lasts).to_pylist(), strict=True)
    labels = [plain(low) if low == high else f"{plain(low)} to {plain(high)}" for low, high in ends]
    return Coded(np.append(bands, MISSING).astype(np.int32)[codes], pa.array(labels, pa.string()))
