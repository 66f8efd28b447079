"""FP-growth (Han, Pei and Yin, 2000).

A tree is a matrix with a row for each node. In place of the paper's test for a single path, an item
on every path of a conditional tree is set aside as a perfect extension.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.kernels.native import Words, scramble
from olapkit.mining.arrays import Ints
from olapkit.mining.compiled import compiled, each
from olapkit.mining.patterns.baskets import Baskets
from olapkit.mining.patterns.found import HEADER, Found, Limits, gather, spread
from olapkit.output.values import one_line, plain

_ITEM, _PARENT, _COUNT, _LINK = range(4)
"""A node's fields. The link leads to another node of its item, and node 0 is the root."""
_JOBS = 8


class FPTree:
    """The prefix tree of the baskets' frequent items, from the most frequent on."""

    def __init__(self, baskets: Baskets, least: int, first: Sequence[int] = ()) -> None:
        self._baskets = baskets
        self._items, rows, *_ = baskets.ranked(least, first)
        weights = np.ones(len(baskets), np.int32)
        self._nodes, self._heads = _grow(*rows, weights, len(self._items))
        self.items: list[Any] = baskets.members.take(self._items).to_pylist()

    def __len__(self) -> int:
        return len(self._nodes) - 1

    def to_arrow(self) -> pa.Table:
        """Each node's `path` from the root and its `count`, parents first."""
        paths = [(self._path(node), self._nodes[node, _COUNT]) for node, _ in self._walk(len(self))]
        columns = [
            pa.array([path for path, _ in paths], pa.list_(self._baskets.members.type)),
            pa.array([count for _, count in paths], pa.int64()),
        ]
        return pa.table(columns, ["path", "count"])

    def pattern_base(self, item: Any) -> list[tuple[list[Any], int]]:
        """An item's conditional pattern base: the paths that lead to it, with their counts."""
        rank = self.items.index(item) if item in self.items else -2
        nodes = self._nodes[(self._nodes[:, _ITEM] == rank) & (self._nodes[:, _PARENT] > 0)]
        return [(self._path(node[_PARENT]), int(node[_COUNT])) for node in nodes]

    def __repr__(self) -> str:
        lines = ["root"]
        for node, indent in self._walk(200):
            label = one_line(plain(self.items[self._nodes[node, _ITEM]]))
            lines.append(f"{indent}{label}: {self._nodes[node, _COUNT]:,}")
        rest = len(self) + 1 - len(lines)
        return "\n".join([*lines, f"… and {rest:,} more nodes"] if rest else lines)

    def _path(self, node: int) -> list[Any]:
        path = []
        while node:
            path.append(self.items[self._nodes[node, _ITEM]])
            node = self._nodes[node, _PARENT]
        return path[::-1]

    def _walk(self, most: int) -> list[tuple[int, str]]:
        """The first nodes, depth first, with the lines that lead to each in a drawing."""
        order = np.lexsort((self._nodes[1:, _ITEM], self._nodes[1:, _PARENT])) + 1
        starts = np.searchsorted(self._nodes[order, _PARENT], np.arange(len(self._nodes) + 1))
        walked: list[tuple[int, str]] = []
        pending = [(0, "", "")]
        while pending and len(walked) <= most:
            node, indent, below = pending.pop()
            walked.append((node, indent))
            for at, child in enumerate(order[starts[node] : starts[node + 1]][::-1]):
                own, rest = ("├─ ", "│  ") if at else ("└─ ", "   ")
                pending.append((child, below + own, below + rest))
        return walked[1:]

    def mine(self, limits: Limits) -> Found:
        """All frequent itemsets."""
        tallies = np.zeros(_JOBS, np.int64)

        def search(job: int) -> Ints:
            stream = _mine(
                self._nodes, self._heads, limits.least, limits.size, limits.most, tallies, job
            )
            if tallies.sum() > limits.most:
                raise limits.exceeded()
            return stream

        streams = each(search, range(_JOBS), lambda: tallies.fill(limits.most + 1))
        return gather(streams, self._items, len(self._baskets), limits)


@compiled
def _grow(starts: Words, ranks: Ints, weights: Ints, items: int) -> tuple[Ints, Ints]:
    """The tree of some weighted paths, and the first node of each item."""
    nodes, heads = np.empty((len(ranks) + 1, 4), np.int32), np.zeros(items, np.int32)
    nodes[0] = -1
    size, mask = 1, 3
    while mask < 2 * len(ranks):
        mask = 2 * mask + 1
    children = np.zeros(mask + 1, np.int32)
    for path in range(len(weights)):
        parent = 0
        for at in range(starts[path], starts[path + 1]):
            item = ranks[at]
            place = scramble(parent * items + item) & mask
            node = children[place]
            while node != 0 and (nodes[node, _ITEM] != item or nodes[node, _PARENT] != parent):
                place = place + 1 & mask
                node = children[place]
            if not node:
                children[place] = size
                node = children[place]
                nodes[node, _ITEM], nodes[node, _PARENT], nodes[node, _COUNT] = item, parent, 0
                nodes[node, _LINK], heads[item] = heads[item], node
                size += 1
            nodes[node, _COUNT] += weights[path]
            parent = node
    return nodes[:size], heads


@compiled
def _counts_above(nodes: Ints, head: int, item: int) -> tuple[Words, int, int]:
    """The counts in an item's pattern base, with its own last; the base's paths and length."""
    counts, paths, length = np.zeros(item + 1, np.int64), 0, 0
    while head:
        node, paths = head, paths + 1
        while node:
            counts[nodes[node, _ITEM]] += nodes[head, _COUNT]
            node, length = nodes[node, _PARENT], length + 1
        head = nodes[head, _LINK]
    return counts, paths, length


@compiled
def _conditional(nodes: Ints, head: int, kept: Words, paths: int, length: int) -> tuple[Ints, Ints]:
    """The tree of an item's pattern base, over the `kept` items. Paths are written backwards."""
    recode = np.full(nodes[head, _ITEM] + 1, -1, np.int32)
    for rank, item in enumerate(kept):
        recode[item] = rank
    starts, ranks = np.empty(paths + 1, np.int64), np.empty(length, np.int32)
    weights = np.empty(paths, np.int32)
    for path in range(paths - 1, -1, -1):
        node, starts[path + 1], weights[path] = head, length, nodes[head, _COUNT]
        while node:
            if recode[nodes[node, _ITEM]] >= 0:
                length -= 1
                ranks[length] = recode[nodes[node, _ITEM]]
            node = nodes[node, _PARENT]
        head = nodes[head, _LINK]
    starts[0] = length
    return _grow(starts - length, ranks[length:], weights, len(kept))


@compiled
def _mine(
    nodes: Ints, heads: Ints, least: int, longest: int, most: int, tallies: Words, job: int
) -> Ints:
    stream, end = np.empty(1024, np.int32), 0
    names, free = np.arange(len(heads)), np.empty(len(heads), np.int32)
    pending = [(nodes, heads, names, item, 0, 0) for item in range(job, len(heads), _JOBS)]
    while pending and tallies.sum() <= most:
        nodes, heads, names, item, size, frees = pending.pop()
        counts, paths, length = _counts_above(nodes, heads[item], item)
        kept, choices = np.empty(item, np.int64), 0
        for other in range(item):
            if counts[other] == counts[item]:
                free[frees], frees = names[other], frees + 1
            elif counts[other] >= least:
                kept[choices], choices = other, choices + 1
        if end + HEADER + 1 + frees > len(stream):
            stream = np.concatenate((stream, np.empty(end + frees + HEADER, np.int32)))
        for value in (counts[item], size, 1, frees, names[item]):
            stream[end], end = value, end + 1
        for other in range(frees):
            stream[end], end = free[other], end + 1
        tallies[job] += spread(size + 1, frees, longest)[0]
        if choices and size + 1 < longest:
            nodes, heads = _conditional(nodes, heads[item], kept[:choices], paths, length)
            names = names[kept[:choices]]
            for other in range(choices):
                pending.append((nodes, heads, names, other, size + 1, frees))
    return stream[:end]
