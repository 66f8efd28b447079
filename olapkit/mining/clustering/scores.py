"""How good a clustering is: by its own distances, and against known labels."""

from __future__ import annotations

from typing import Any

import numpy as np

from olapkit.errors import require
from olapkit.mining.arrays import encode
from olapkit.mining.clustering.distances import Metric, blocks
from olapkit.mining.preparation.columns import Codes, Floats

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
    if len(groups) < 2:
        return None
    sizes, random = np.array([len(rows) for rows in groups]), np.random.default_rng(seed)
    if sizes.sum() > EXACT_ROWS:
        fewest = int(np.clip(_PROBES // len(groups), 2, 50))
        shares = np.minimum(sizes, np.maximum(sizes * _PROBES // sizes.sum(), fewest))
        groups = [random.choice(g, n, replace=False) for g, n in zip(groups, shares, strict=True)]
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


def agreement(clusters: Codes, labels: Any) -> dict[str, float]:
    """Purity, entropy in bits, NMI and ARI over the rows with a label. Noise is one more group."""
    classes = encode(labels).codes
    known = classes >= 0
    found: dict[str, float] = {"unlabelled": int((~known).sum())}
    if not known.any():
        return found
    metrics, pair = require("sklearn.metrics", "mining"), (classes[known], clusters[known])
    table = metrics.cluster.contingency_matrix(*pair, sparse=True).tocoo()
    sizes, total = np.bincount(table.col, table.data), known.sum()
    return {
        "purity": float(table.max(axis=0).sum() / total),
        "entropy": float((table.data * np.log2(sizes[table.col] / table.data)).sum() / total),
        "nmi": float(metrics.normalized_mutual_info_score(*pair)),
        "ari": float(metrics.adjusted_rand_score(*pair)),
    } | found


def elbow(curve: Floats) -> int:
    """The place at which a falling curve lies farthest below its chord."""
    return int((np.linspace(curve[0], curve[-1], len(curve)) - curve).argmax())
