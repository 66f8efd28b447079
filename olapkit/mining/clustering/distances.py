"""Distances between points, which are rows that a `Space` has scaled and weighted."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np

from olapkit.errors import require
from olapkit.mining.arithmetic import blocks
from olapkit.mining.arrays import Codes, Floats

Distance: TypeAlias = Literal[
    "euclidean", "manhattan", "chebyshev", "minkowski", "cosine", "correlation", "mixed"
]
ANGLES = ("cosine", "correlation")
POWERS = {"manhattan": 1.0, "chebyshev": math.inf}

_FEW_TARGETS = 32


@dataclass(frozen=True)
class Metric:
    """`kinds` and `weights` describe each coordinate, for the mixed distance.

    For cosine and correlation the points have length 1, so that 1 - cos is half the squared
    Euclidean distance, and search trees and k-means serve them too.
    """

    name: Distance
    power: float = 2.0
    kinds: Sequence[str] = ()
    weights: Sequence[float] = ()

    def between(self, a: Floats, b: Floats) -> Floats:
        """The distance from each point of `a` to each of `b`."""
        if self.name == "mixed":
            return np.concatenate([self._gower(a[part], b) for part in blocks(len(a), len(b))])
        found = require("scipy.spatial.distance", "mining").cdist(a, b, "minkowski", p=self.power)
        return self.from_tree(found)

    def condensed(self, points: Floats) -> Floats:
        """The distance of each pair, in scipy's order."""
        if self.name != "mixed":
            pairs = require("scipy.spatial.distance", "mining").pdist
            return self.from_tree(pairs(points, "minkowski", p=self.power))
        found, end = np.empty(len(points) * (len(points) - 1) // 2), 0
        for part in blocks(len(points), len(points)):
            for at, row in enumerate(self.between(points[part], points[part.start :]), 1):
                found[end : (end := end + len(row) - at)] = row[at:]
        return found

    def nearest(self, points: Floats, targets: Floats) -> tuple[Codes, Floats]:
        """Each point's nearest target, and how far that is."""
        if len(targets) > _FEW_TARGETS and self.name != "mixed":
            gaps, places = self.tree(targets).query(points, p=self.power, workers=-1)
            return places, self.from_tree(gaps)
        places, gaps = np.empty(len(points), np.int64), np.empty(len(points))
        for part in blocks(len(points), len(targets)):
            found = self.between(points[part], targets)
            places[part], gaps[part] = found.argmin(axis=1), found.min(axis=1)
        return places, gaps

    def tree(self, points: Floats) -> Any:
        return require("scipy.spatial", "mining").KDTree(points)

    def to_tree(self, distance: float) -> float:
        return math.sqrt(2 * distance) if self.name in ANGLES else distance

    def from_tree(self, lengths: Floats) -> Floats:
        return lengths**2 / 2 if self.name in ANGLES else lengths

    def middle(self, points: Floats) -> Floats:
        """The mean. Under the mixed distance, a category takes its commonest value."""
        if self.name != "mixed":
            return np.asarray(points.mean(axis=0))
        found = np.full(len(self.kinds), np.nan)
        for at, kind in enumerate(self.kinds):
            if len(known := points[~np.isnan(points[:, at]), at]):
                values, counts = np.unique(known, return_counts=True)
                found[at] = (
                    values[counts.argmax()] if kind in ("category", "flag") else known.mean()
                )
        return found

    def _gower(self, a: Floats, b: Floats) -> Floats:
        """Gower (1971): the weighted mean difference over the features that both rows have."""
        total, shared = np.zeros((2, len(a), len(b)))
        for at, (kind, weight) in enumerate(zip(self.kinds, self.weights, strict=True)):
            x, y = a[:, at, None], b[None, :, at]
            gap = np.abs(x - y)
            counts = ~np.isnan(gap) if kind != "flag" else x + y > 0
            np.add(total, weight * (gap > 0 if kind == "category" else gap), total, where=counts)
            np.add(shared, weight, shared, where=counts)
        # With nothing to compare, two rows are alike only if they lack the same features.
        left, right = np.nonzero(shared == 0)
        total[left, right] = (np.isnan(a[left]) != np.isnan(b[right])).any(axis=1)
        shared[left, right] = 1
        return np.asarray(total / shared)
