"""Trees of clusters: agglomerative by scipy, and divisive by DIANA."""

from __future__ import annotations

import heapq
import itertools
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.errors import require
from olapkit.mining.arithmetic import blocks
from olapkit.mining.arrays import Codes, Flags, Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.models import Fit, Nearest
from olapkit.mining.clustering.settings import Settings

_WHOLE_TREE, _TOP = 1000, 100


class Tree(NamedTuple):
    """Merges as in scipy's linkage matrix, lowest first, and the leaf that holds each row."""

    merges: Floats
    leaves: Codes

    def clusters_below(self, height: float) -> int:
        return 1 + int((self.merges[:, 2] > height * (1 + 1e-12)).sum())

    def cut(self, points: Floats, k: int) -> Fit:
        size, pairs = len(self.merges) + 1, self.merges[:, :2].astype(np.int64)
        k = min(k, size)
        roots = np.arange(2 * size - 1)
        for at in reversed(range(size - k)):
            roots[pairs[at]] = roots[size + at]
        clusters = np.unique(roots[self.leaves], return_inverse=True)[1]
        sizes = np.bincount(self.leaves).tolist()
        for left, right in pairs.tolist():
            sizes.append(sizes[left] + sizes[right])
        merges = {
            "node": np.arange(size, 2 * size - 1),
            "left": pairs[:, 0],
            "right": pairs[:, 1],
            "height": self.merges[:, 2],
            "rows": pa.array(sizes[size:], pa.int64()),
        }
        leaves = {"row": np.arange(len(points)), "leaf": self.leaves}
        details = {"merges": pa.table(merges), "leaves": pa.table(leaves)}
        return Fit({"cluster": clusters}, Nearest(points, clusters), k, {}, details)


def agglomerate(points: Floats, metric: Metric, settings: Settings) -> Tree:
    if len(points) == 1:
        return Tree(np.zeros((0, 4)), np.arange(1))
    linkage = settings.linkage or ("ward" if metric.name == "euclidean" else "average")
    merges = require("scipy.cluster.hierarchy", "mining").linkage(metric.condensed(points), linkage)
    return Tree(merges, np.arange(len(points)))


def divide(points: Floats, metric: Metric, settings: Settings) -> Tree:
    """DIANA (Kaufman and Rousseeuw, 1990): split the widest cluster, at its diameter's height.

    A split takes quadratic time, so a large tree is grown only to its top, or as far as the cut.
    """
    gaps, ids = metric.between(points, points), itertools.count()
    wanted = max(settings.k or settings.max_k, len(points) if len(points) <= _WHOLE_TREE else _TOP)
    lowest = np.inf if settings.height is None else settings.height
    heap: list[tuple[float, bool, int, Codes, Floats]] = []

    def add(rows: Codes, sums: Floats) -> int:
        parts = blocks(len(rows), len(gaps))
        diameter = max(gaps[rows[part]].max(axis=0)[rows].max() for part in parts)
        heapq.heappush(heap, (-diameter, len(rows) == 1, node := next(ids), rows, sums))
        return node

    add(np.arange(len(points)), gaps.sum(axis=1))
    splits = []
    while (len(heap) < wanted and not heap[0][1]) or -heap[0][0] > lowest:
        width, _, node, rows, sums = heapq.heappop(heap)
        left, to_left = _splinter(gaps, rows, sums)
        halves = add(rows[left], to_left[left]), add(rows[~left], (sums - to_left)[~left])
        splits.append((node, *halves, -width))
    heap.sort(key=lambda leaf: leaf[3][0])
    splits.reverse()
    order = [*(leaf[2] for leaf in heap), *(split[0] for split in splits)]
    numbers, leaves = {node: at for at, node in enumerate(order)}, np.empty(len(points), np.int64)
    for at, leaf in enumerate(heap):
        leaves[leaf[3]] = at
    merges = [(numbers[a], numbers[b], height, 0) for _, a, b, height in splits]
    return Tree(np.array(merges, float).reshape(-1, 4), leaves)


def _splinter(gaps: Floats, rows: Codes, sums: Floats) -> tuple[Flags, Floats]:
    """The most remote row leaves, and then each that is on average nearer to those that left.

    `sums` has each row's total distance to `rows`. The same is returned for the splinter group.
    """
    has_left, to_left, mover = np.zeros(len(rows), bool), np.zeros(len(rows)), sums.argmax()
    for gone in range(1, len(rows)):
        has_left[mover] = True
        to_left += gaps[rows[mover], rows]
        pull = (sums - to_left) / max(len(rows) - gone - 1, 1) - to_left / gone
        pull[has_left] = -np.inf
        if pull[mover := pull.argmax()] <= 0:
            break
    return has_left, to_left
