"""First centres: random, k-means++ (Arthur and Vassilvitskii, 2007) or farthest-first."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.settings import Settings

STEPS = pa.schema(
    {"row": pa.int64(), **dict.fromkeys(("squared_distance", "total", "probability"), pa.float64())}
)


def restarts_of(settings: Settings, k: int, wanted: int) -> int:
    """One, if nothing is left to chance."""
    given = settings.centres
    is_fixed = given is not None and (len(given) == k or settings.start == "farthest-first")
    return 1 if is_fixed else wanted


def starts(
    points: Floats, metric: Metric, k: int, settings: Settings, restarts: int
) -> Iterator[tuple[Floats, pa.Table]]:
    """The centres for each restart, and the steps that added rows to the given ones.

    A step has its row's squared distance to the centres before it, the total over all rows, and
    their ratio, which is the chance that k-means++ takes this step.
    """
    random, given = np.random.default_rng(settings.seed), settings.centres
    for _ in range(restarts_of(settings, k, restarts)):
        centres = list(points[random.integers(len(points), size=1)] if given is None else given)
        squares, steps, measured = np.full(len(points), np.inf), [], 0
        while len(centres) < k:
            gaps = metric.nearest(points, np.array(centres[measured:]))[1]
            squares, measured = np.minimum(squares, gaps**2), len(centres)
            total = squares.sum()
            if settings.start == "farthest-first" or not total:
                row = int(squares.argmax())
            elif settings.start == "random":
                row = int(random.choice(np.flatnonzero(squares)))
            else:
                row = int(random.choice(len(points), p=squares / total))
            step = (row, squares[row], total, squares[row] / total if total else None)
            steps.append(dict(zip(STEPS.names, step, strict=True)))
            centres.append(points[row])
        yield np.array(centres), pa.Table.from_pylist(steps, STEPS)
