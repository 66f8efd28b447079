"""Runs an algorithm, for a given k or for each of several."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering import densities, hierarchies, means, medoids, scores
from olapkit.mining.clustering.models import Fit
from olapkit.mining.clustering.settings import MIXTURE, TREES, Settings
from olapkit.mining.clustering.space import Space
from olapkit.mining.methods import bad_value

_ALGORITHMS = {
    "kmeans": means.kmeans,
    "minibatch-kmeans": means.kmeans,
    "kmedoids": medoids.pam,
    "clara": medoids.clara,
    MIXTURE: means.mixture,
}


def fit(space: Space, values: Sequence[Floats], points: Floats, settings: Settings) -> Fit:
    metric, k = space.metric, settings.k
    with_k: Callable[[int], Fit]
    if settings.algorithm == "dbscan":
        return densities.dbscan(points, metric, settings)
    if settings.algorithm == "sting":
        return densities.sting(points, values, space, settings)
    most = most_clusters(_distinct(points, k or settings.max_k), k)
    if settings.algorithm in TREES:
        grow = hierarchies.divide if settings.algorithm == "divisive" else hierarchies.agglomerate
        tree = grow(points, metric, settings)
        k = k if settings.height is None else tree.clusters_below(settings.height)
        with_k = partial(tree.cut, points)
    else:
        with_k = partial(_ALGORITHMS[settings.algorithm], points, metric, settings=settings)

    def attempt(k: int) -> tuple[Fit, float, float | None]:
        groups = scores.members_of((found := with_k(k)).outcome["cluster"])
        width = scores.silhouette(points, metric, groups, settings.seed)
        return found, scores.sse(points, metric, groups), width

    is_librarys = _ALGORITHMS.get(settings.algorithm) in (means.kmeans, means.mixture)
    with means.tuned(points) if is_librarys else nullcontext():
        return with_k(k) if k else best(attempt, most)


def most_clusters(distinct: int, k: int | None) -> int:
    if k and distinct < k:
        raise bad_value("k", k, f"give at most {distinct:,}, the number of distinct rows.")
    return distinct


def numbers_by_size(found: Fit) -> Codes:
    """The largest cluster is 0. Among equals, the one with the earliest row comes first."""
    clusters = found.outcome["cluster"]
    sizes = np.bincount(clusters + 1, minlength=found.k + 1)[1:]
    firsts = np.full(found.k + 1, len(clusters))
    np.minimum.at(firsts, clusters, np.arange(len(clusters)))
    return np.argsort(np.lexsort((firsts[:-1], -sizes)))


def _distinct(points: Floats, enough: int) -> int:
    """The number of distinct points, up to `enough`. The first rows mostly settle it."""
    for rows in (points[: 100 * enough], points):
        if (count := len(np.unique(np.nan_to_num(rows, nan=np.inf), axis=0))) >= enough:
            break
    return min(count, enough)


def best(attempt: Callable[[int], tuple[Fit, float, float | None]], most: int) -> Fit:
    """Try each k, for its fit, SSE and silhouette.

    The least BIC wins among mixtures, and else the greatest silhouette.
    """
    lines: list[dict[str, float | None]] = []
    winner = None
    for k in range(1, most + 1):
        found, error, width = attempt(k)
        own: dict[str, float] = {
            name: found.figures[name] for name in ("cost", "bic") if name in found.figures
        }
        lines.append({"k": k, "sse": error, "silhouette": width, **own})
        merit = -own["bic"] if "bic" in own else -np.inf if width is None else width
        if winner is None or merit > winner[0]:
            winner = merit, k, found
    assert winner
    table, ks = pa.Table.from_pylist(lines), np.arange(1, most + 1)
    table = table.set_column(2, "silhouette", table["silhouette"].cast(pa.float64()))
    table = table.append_column("elbow", [ks == 1 + scores.elbow(table["sse"].to_numpy())])
    table = table.append_column("chosen", [ks == winner[1]])
    return winner[2]._replace(details=winner[2].details | {"choices": table})
