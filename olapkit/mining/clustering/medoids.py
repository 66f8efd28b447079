"""k-medoids: PAM and CLARA (Kaufman and Rousseeuw, 1990)."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pyarrow as pa

from olapkit.mining.arithmetic import blocks
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.models import Fit, Nearest
from olapkit.mining.clustering.settings import MOST_ROWS, Settings
from olapkit.mining.clustering.starts import starts
from olapkit.mining.methods import within


def pam(points: Floats, metric: Metric, k: int, settings: Settings) -> Fit:
    """Make the best swap of a medoid and another row, for as long as one lowers the cost."""
    medoids, costs = _search(points, metric, k, settings)
    return _fit(points, metric, medoids, costs)


def clara(points: Floats, metric: Metric, k: int, settings: Settings) -> Fit:
    """PAM on samples, each with the best medoids so far. All rows decide which are best."""
    size = settings.sample or max(600, 40 + 2 * k)
    within("sample", size, k, MOST_ROWS["kmedoids"])
    if size >= len(points):
        return pam(points, metric, k, settings)
    random, once = np.random.default_rng(settings.seed), replace(settings, restarts=None)
    if settings.centres is None:  # so that a sample has k distinct rows, however rare they are
        spread = next(starts(points, metric, k, Settings("clara", settings.seed, k), 1))[0]
    else:
        spread = settings.centres
    medoids, fits = metric.nearest(spread, points)[0], []
    for _ in range(settings.restarts or 5):
        rows = np.union1d(medoids, random.choice(len(points), size, replace=False))
        found, costs = _search(points[rows], metric, k, replace(once, restarts=1))
        fits.append(_fit(points, metric, rows[found], costs))
        fits = [min(fits, key=lambda fit: fit.figures["cost"])]
        medoids = fits[0].details["medoids"]["row"].to_numpy()
    return fits[0]


def _fit(points: Floats, metric: Metric, medoids: Codes, costs: list[float]) -> Fit:
    clusters, gaps = metric.nearest(points, points[medoids])
    clusters[medoids] = numbers = np.arange(len(medoids))
    outcome = {"cluster": clusters, "medoid": np.isin(np.arange(len(points)), medoids)}
    details = {
        "medoids": pa.table({"cluster": numbers, "row": medoids}),
        "swaps": pa.table({"swap": np.arange(len(costs)), "cost": costs}),
    }
    rule = Nearest(points[medoids], numbers)
    return Fit(outcome, rule, len(medoids), {"cost": float(gaps.sum())}, details)


def _search(
    points: Floats, metric: Metric, k: int, settings: Settings
) -> tuple[Codes, list[float]]:
    gaps = metric.between(points, points)
    if settings.centres is None and not settings.start and (settings.restarts or 1) == 1:
        begun = [_build(gaps, k)]
    else:
        chosen = starts(points, metric, k, settings, settings.restarts or 1)
        begun = [_rows_at(metric.between(centres, points)) for centres, _ in chosen]
    runs = (_swap(gaps, medoids, settings.iterations or 300) for medoids in begun)
    return min(runs, key=lambda run: run[1][-1])


def _rows_at(gaps: Floats) -> Codes:
    """A row of its own for each centre: the nearest that is free."""
    rows: list[int] = []
    for each in gaps:
        each[rows] = np.inf
        rows.append(int(each.argmin()))
    return np.array(rows)


def _build(gaps: Floats, k: int) -> Codes:
    """Add the row that lowers the cost most, k times."""
    medoids: list[int] = []
    nearest = np.full(len(gaps), np.inf)
    for _ in range(k):
        parts = blocks(len(gaps), 16 * len(gaps))
        costs = np.concatenate([np.minimum(gaps[part], nearest).sum(axis=1) for part in parts])
        costs[medoids] = np.inf
        medoids.append(int(costs.argmin()))
        nearest = np.minimum(nearest, gaps[medoids[-1]])
    return np.array(medoids)


def _swap(gaps: Floats, medoids: Codes, most: int) -> tuple[Codes, list[float]]:
    """The medoids, and the cost at the start and after each swap.

    One pass prices all swaps, after Schubert and Rousseeuw (2019): a row pays the less of its
    distances to the newcomer and to its medoid, or to its second medoid if the first one leaves.
    """
    rows, k, costs = len(gaps), len(medoids), []
    while True:
        own = np.vstack([gaps[medoids], np.full(rows, np.inf)])
        first, second = np.partition(own, 1, axis=0)[:2]
        costs.append(float(first.sum()))
        belongs, after = np.eye(k)[own.argmin(axis=0)], np.empty((rows, k))
        for part in blocks(rows, 16 * rows):
            stay = np.minimum(gaps[part], first)
            extra = np.minimum(gaps[part], second) - stay
            after[part] = stay.sum(axis=1, keepdims=True) + extra @ belongs
        after[medoids] = np.inf
        row, leaving = divmod(int(after.argmin()), k)
        if len(costs) > most or after[row, leaving] >= costs[-1] * (1 - 1e-12):
            return medoids, costs
        medoids[leaving] = row
