"""A fitted clustering: the rule that gives any row its cluster, and its file."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.space import Space
from olapkit.mining.model_files import read_model, write_model

NOISE = -1
Outcome: TypeAlias = dict[str, Any]
"""Columns for rows, with `cluster` first. Its numbers are those of the algorithm."""


@dataclass(frozen=True)
class Nearest:
    """The cluster of the nearest landmark: a centre, a core point, or a fitted row."""

    landmarks: Floats
    clusters: Codes
    reach: float = np.inf

    def apply(self, points: Floats, metric: Metric) -> Outcome:
        if not len(self.landmarks):
            return {"cluster": np.full(len(points), NOISE)}
        places, gaps = metric.nearest(points, self.landmarks)
        return {"cluster": np.where(gaps <= self.reach, self.clusters[places], NOISE)}


@dataclass(frozen=True)
class Gaussians:
    """The likeliest component."""

    shares: Floats
    means: Floats
    covariances: Floats

    def apply(self, points: Floats, metric: Metric) -> Outcome:
        return self.weigh(points)[0]

    def weigh(self, points: Floats) -> tuple[Outcome, float]:
        """The outcome, and the points' log-likelihood."""
        logs = np.empty((len(self.shares), len(points)))
        for at, root in enumerate(np.linalg.cholesky(self.covariances)):
            white = (points - self.means[at]) @ np.linalg.inv(root).T
            peak = np.log(self.shares[at]) - np.log(root.diagonal()).sum()
            logs[at] = peak - np.einsum("ij,ij->i", white, white) / 2
        odds = np.exp(logs - (peaks := logs.max(axis=0))).sum(axis=0)
        likelihood = (peaks + np.log(odds)).sum() - points.size * np.log(2 * np.pi) / 2
        return {"cluster": logs.argmax(axis=0), "probability": 1 / odds}, float(likelihood)


@dataclass(frozen=True)
class Grid:
    """The cluster of the dense cell that holds the row. `cells` are their sorted numbers."""

    low: Floats
    high: Floats
    side: int
    cells: Codes
    clusters: Codes

    def locate(self, points: Floats) -> Codes:
        span = np.where(self.high > self.low, self.high - self.low, 1)
        places = np.clip((points - self.low) / span * self.side, 0, self.side - 1).astype(np.int64)
        return np.asarray(np.ravel_multi_index(tuple(places.T), (self.side,) * len(span)))

    def apply(self, points: Floats, metric: Metric) -> Outcome:
        cells = self.locate(points)
        places = np.searchsorted(self.cells, cells)
        is_inside = ((points >= self.low) & (points <= self.high)).all(axis=1)
        is_dense = is_inside & (np.append(self.cells, -1)[places] == cells)
        return {"cluster": np.where(is_dense, np.append(self.clusters, NOISE)[places], NOISE)}


Rule: TypeAlias = Nearest | Gaussians | Grid
_RULES: dict[str, type[Rule]] = {each.__name__: each for each in (Nearest, Gaussians, Grid)}


class Fit(NamedTuple):
    """What an algorithm found, with the figures and tables that are particular to it."""

    outcome: Outcome
    rule: Rule
    k: int
    figures: dict[str, float]
    details: dict[str, pa.Table]


@dataclass(frozen=True)
class ClusterModel:
    """`numbers` has the number under which each of the rule's clusters is shown."""

    algorithm: str
    space: Space = field(repr=False)
    rule: Rule = field(repr=False)
    numbers: Codes = field(repr=False)

    def renumbered(self, outcome: Outcome) -> Outcome:
        return outcome | {"cluster": np.append(self.numbers, NOISE)[outcome["cluster"]]}

    def apply(self, points: Floats) -> Outcome:
        return self.renumbered(self.rule.apply(points, self.space.metric))

    def save(self, path: str | Path) -> None:
        write_model(path, "clustering", asdict(self) | {"kind": type(self.rule).__name__})

    @classmethod
    def load(cls, path: str | Path) -> ClusterModel:
        """Read a saved model. The file is data: no code in it is run."""
        return read_model(path, "clustering", cls._from_plain)

    @classmethod
    def _from_plain(cls, plain: dict[str, Any]) -> ClusterModel:
        space, rule = Space.from_plain(plain["space"]), _RULES[plain["kind"]](**plain["rule"])
        model = cls(str(plain["algorithm"]), space, rule, plain["numbers"])
        model.apply(space.points([np.zeros(1)] * len(space.features)))  # damage shows now
        return model
