"""How good a clustering is: by its own distances, and against known labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from olapkit.errors import require
from olapkit.mining.arithmetic import blocks
from olapkit.mining.arrays import Codes, Floats, encode
from olapkit.mining.clustering.distances import Metric

EXACT_ROWS, _PROBES = 5_000, 2_000


def members_of(clusters: Codes) -> list[Codes]:
    """The rows of each cluster that has any. Noise is no cluster."""
    rows = np.flatnonzero(clusters >= 0)
    narrow = clusters[rows].astype(np.min_scalar_type(clusters.max(initial=0)))  # sorts by radix
    rows = rows[np.argsort(narrow, kind="stable")]
    return [each for each in np.split(rows, np.cumsum(np.bincount(narrow))) if len(each)]


def sse(points: Floats, metric: Metric, groups: list[Codes]) -> float:
    """The sum of squared distances to each cluster's mean: Euclidean, unless they are mixed."""
    metric = metric if metric.name == "mixed" else Metric("euclidean")
    owns = (points.take(rows, axis=0) for rows in groups)
    return float(sum((metric.between(metric.middle(o)[None], o) ** 2).sum() for o in owns))


def silhouette(points: Floats, metric: Metric, groups: list[Codes], seed: int) -> float | None:
    """Rousseeuw (1987). A row alone in its cluster scores 0, and one cluster has no silhouette.

    Beyond `EXACT_ROWS`, each cluster is sampled by its size, and none is left out.
    """
    sizes, random = np.array([len(rows) for rows in groups]), np.random.default_rng(seed)
    if sizes.sum() > EXACT_ROWS:
        pairs = zip(groups, probes(sizes), strict=True)
        groups = [random.choice(rows, count, replace=False) for rows, count in pairs]
    return mean_width(points, metric, groups, sizes)


def probes(sizes: Codes) -> Codes:
    """How many rows of each cluster the silhouette looks at."""
    if sizes.sum() <= EXACT_ROWS:
        return sizes
    fewest = int(np.clip(_PROBES // len(sizes), 2, 50))
    return np.asarray(np.minimum(sizes, np.maximum(sizes * _PROBES // sizes.sum(), fewest)))


def mean_width(points: Floats, metric: Metric, groups: list[Codes], sizes: Codes) -> float | None:
    """The silhouette, from some rows of clusters that have these sizes."""
    if len(groups) < 2:
        return None
    counts, sample = np.array([len(rows) for rows in groups]), points[np.concatenate(groups)]
    owners, widths = np.repeat(np.arange(len(groups)), counts), np.zeros(len(sample))
    for part in blocks(len(sample), len(sample)):
        sums = np.add.reduceat(metric.between(sample[part], sample), counts.cumsum() - counts, 1)
        own = np.arange(len(sums)), owners[part]
        inside = sums[own] / np.maximum(counts[owners[part]] - 1, 1)
        sums[own] = np.inf
        outside = (sums / counts).min(axis=1)
        larger = np.maximum(inside, outside)
        np.divide(outside - inside, larger, widths[part], where=larger > 0)
    widths[counts[owners] == 1] = 0
    return float(np.average(widths, weights=(sizes / counts)[owners]))


def agreement(clusters: Codes, labels: Any, counts: Codes | None = None) -> dict[str, float]:
    """Purity, entropy in bits, NMI and ARI over the rows with a label. Noise is one more group.

    With `counts`, each entry stands for so many rows.
    """
    classes = encode(labels).codes
    known, counts = classes >= 0, np.ones(len(classes), np.int64) if counts is None else counts
    found: dict[str, float] = {"unlabelled": int(counts[~known].sum())}
    if not known.any():
        return found
    places = classes[known], clusters[known] + 1
    table = require("scipy.sparse", "mining").coo_array((counts[known].astype(float), places))
    table.sum_duplicates()
    parts, total = (table.data, table.sum(axis=1), table.sum(axis=0)), table.data.sum()
    joint, of_classes, of_clusters = (n[n > 0] @ np.log2(total / n[n > 0]) / total for n in parts)
    together, one, other = (n @ (n - 1) / 2 for n in parts)
    chance, mean = one * other / (total * (total - 1) / 2 or 1), (of_classes + of_clusters) / 2
    is_same = together == one == other
    return {
        "purity": float(table.max(axis=0).sum() / total),
        "entropy": float(max(joint - of_clusters, 0)),
        "nmi": 1.0 if is_same else float(max(2 - joint / mean, 0)),
        "ari": 1.0 if is_same else float((together - chance) / ((one + other) / 2 - chance)),
    } | found


def elbow(curve: Floats) -> int:
    """The place at which a falling curve lies farthest below its chord."""
    return int((np.linspace(curve[0], curve[-1], len(curve)) - curve).argmax())
