"""A cuboid, or a fact, as arrays, and reducing it to the cells of a scan."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby, pairwise
from typing import NamedTuple

import numpy as np

from olapkit.cuboids.arrays.members import Groups, Members
from olapkit.cuboids.reduced import Array, NeedsSql, Reduced, Vector, as_indices
from olapkit.kernels import slicing
from olapkit.kernels.native import cores
from olapkit.planning.bound import Condition
from olapkit.planning.plan import Scan

MAX_GROUPS = 2_000_000
_CHUNK = 65_536
_POOL = ThreadPoolExecutor(cores(), "olapkit")


class Merge(NamedTuple):
    """How a kernel merges `values` into totals, which begin as `start`."""

    kernel: Callable[..., None]
    values: Array
    start: float = 0


class Column(NamedTuple):
    """A part in each cell. `valid` counts the values behind it, if it can be NULL."""

    merge: Merge
    valid: Array | None = None
    scale: int = 0


class Cells(NamedTuple):
    """`length` cells with the `codes` of each axis, or dense, with the sizes of its axes in order.

    `facts` counts the facts in each. Threads may share the work at `cuts`.
    """

    length: int
    codes: Mapping[int, Array]
    dense: Mapping[int, int] | None
    facts: Merge
    cuts: Sequence[int] = ()


class Slice:
    """What a scan does to each axis that it uses."""

    def __init__(self, members: Members, axes: Sequence[int], scan: Scan) -> None:
        def axis_of(value: Condition) -> int:
            for axis in axes:
                if value.needs.issubset(members.store.axes[axis].fields) and not value.is_volatile:
                    return axis
            raise NeedsSql  # it spans several

        self.groups: list[Groups] = []
        self.shares: dict[int, Array] = {}
        runs = [(axis, tuple(keys)) for axis, keys in groupby(scan.keys, axis_of)]
        self.size = 1
        for axis, keys in reversed(runs):
            groups = members.groups(axis, keys)
            if self.size * groups.size > MAX_GROUPS:
                raise NeedsSql
            share = groups.numbers * self.size
            self.shares[axis] = self.shares[axis] + share if axis in self.shares else share
            self.groups.append(groups)
            self.size *= groups.size
        for condition in scan.conditions:
            axis = axis_of(condition)
            kept = members.kept(axis, condition)
            # Filters go first, so that later axes have fewer cells to look at.
            share = np.where(kept, self.shares.pop(axis, np.int32(0)), np.int32(-1))
            self.shares = {axis: share, **self.shares}


def reduce(cells: Cells, cut: Slice, columns: Sequence[Column]) -> Reduced:
    """Merge the cells that a slice keeps into its groups."""
    merges = [cells.facts]
    for column in columns:
        merges += [column.merge] if column.merge is not cells.facts else []
        merges += [] if column.valid is None else [Merge(slicing.add, column.valid)]
    if cells.cuts:
        pieces = list(
            _POOL.map(lambda ends: _merge(cells, cut, merges, *ends), pairwise(cells.cuts))
        )
        totals = [
            _COMBINE.get(m.kernel, np.add).reduce(each)
            for m, *each in zip(merges, *pieces, strict=True)
        ]
    else:
        totals = _merge(cells, cut, merges, 0, cells.length)
    count, rest = totals[0], iter(totals[1:])
    found = count.nonzero()[0] if cut.groups else np.zeros(1, np.int64)
    # Only a query without levels can have a row without facts.
    has_facts = None if cut.groups or count[0] else np.zeros(1, bool)
    values = []
    for column in columns:
        data = (count if column.merge is cells.facts else next(rest))[found]
        valid = has_facts if column.valid is None else next(rest)[found] > 0
        values.append(
            Vector(data if valid is None else np.where(valid, data, 0), valid, column.scale)
        )
    keys, numbers = [], found
    for groups in cut.groups:
        numbers, own = (
            np.divmod(numbers, groups.size) if groups is not cut.groups[-1] else (numbers, numbers)
        )
        indices = as_indices(own)
        keys = [*(each.take(indices) for each in groups.keys), *keys]
    return Reduced(keys, values, len(found), True)


_COMBINE: dict[Callable[..., None], np.ufunc] = {
    slicing.least: np.minimum,
    slicing.greatest: np.maximum,
}


def _merge(cells: Cells, cut: Slice, merges: Sequence[Merge], first: int, stop: int) -> list[Array]:
    totals = [
        np.full(cut.size, m.start, np.float64 if m.values.dtype.kind == "f" else np.int64)
        for m in merges
    ]
    whole = cells.dense is not None or not cells.cuts
    step = max(stop - first if whole else _CHUNK, 1)
    listed, groups = np.empty(step, np.uint32), np.empty(step, np.uint32)
    for start in range(first, stop, step):
        count = _select(cells, cut, listed, groups, start, min(step, stop - start))
        for merge, total in zip(merges, totals, strict=True):
            merge.kernel(listed, groups, count, merge.values, total)
    for merge, total in zip(merges, totals, strict=True):
        if merge.kernel is slicing.count_sorted:
            total &= 0xFFFFFFFF
    return totals


def _select(cells: Cells, cut: Slice, listed: Array, groups: Array, start: int, count: int) -> int:
    if cells.dense is None:
        slicing.begin(listed, groups, start, count)
        for axis, shares in cut.shares.items():
            count = slicing.narrow(listed, groups, count, cells.codes[axis], shares)
        return count
    listed[0] = groups[0] = 0
    count = 1
    for axis, size in cells.dense.items():
        shares = cut.shares[axis] if axis in cut.shares else np.zeros(size, np.int32)
        count = slicing.expand(
            listed, groups, count, (shares >= 0).nonzero()[0].view(np.uint64), shares
        )
    return count


def unite(cells: Array, groups: Array, count: int, bitmaps: Array, totals: Array) -> None:
    """A merge that counts the bits of each group's bitmaps. It must see all cells at once."""
    order = groups[:count].argsort(kind="stable")
    slicing.count_bits(
        cells[order], groups[order], bitmaps, np.zeros(bitmaps.shape[1], np.int64), totals
    )


def densified(cells: Cells, sizes: Mapping[int, int], merges: Sequence[Merge]) -> list[Merge]:
    """Sparse columns laid out with a place for each combination of members."""
    shape = tuple(sizes.values())
    places = np.ravel_multi_index(tuple(cells.codes[axis] for axis in sizes), shape).astype(
        np.uint32
    )
    listed, laid_out = np.arange(cells.length, dtype=np.uint32), []
    for merge in merges:
        values = np.full(
            math.prod(shape),
            merge.start,
            np.float64 if merge.values.dtype.kind == "f" else np.int64,
        )
        merge.kernel(listed, places, cells.length, merge.values, values)
        laid_out.append(merge._replace(values=values))
    return laid_out
