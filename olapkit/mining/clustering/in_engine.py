"""k-means as SQL: a start is a query for one row, and a pass is one GROUP BY that returns k."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Result
from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.models import Fit, Nearest
from olapkit.mining.clustering.settings import Settings
from olapkit.mining.clustering.starts import STEPS, restarts_of
from olapkit.mining.clustering.stored import StoredPoints
from olapkit.mining.portable import BUCKETS, double, scrambled, total
from olapkit.mining.reading import first_row

_TOLERANCE = 1e-4


def sql_kmeans(points: StoredPoints, k: int, settings: Settings) -> Fit:
    """Lloyd's iterations. They stop as scikit-learn's do, when the centres all but stand still.

    The fit has no outcome, since no row is read.
    """
    spreads = first_row(points.select(f"SELECT {_each('var_pop', points)} FROM t"))
    stillness, runs = _TOLERANCE * np.mean(spreads), []
    for begun in _starts(points, k, settings):
        centres, passes, shift, sse = begun, 0, np.inf, 0.0
        while shift > stillness and passes < (settings.iterations or 300):
            moved, sse = _one_pass(points, centres)
            centres, shift, passes = moved, ((moved - centres) ** 2).sum(), passes + 1
        runs.append((sse, centres, passes, begun))
    _, centres, passes, begun = min(runs, key=lambda run: run[0])
    steps = _steps(points, begun, 1 if settings.centres is None else len(settings.centres))
    return Fit({}, Nearest(centres, np.arange(k)), k, {"iterations": passes}, {"starts": steps})


def distinct(points: StoredPoints, enough: int) -> int:
    """The number of distinct points, up to `enough`. The first rows mostly settle it."""
    for rows in (f"(SELECT * FROM t LIMIT {100 * enough}) AS t", "t"):
        found = f"SELECT DISTINCT {', '.join(points.axes)} FROM {rows} LIMIT {enough}"
        if (count := first_row(points.select(f"SELECT count(*) FROM ({found}) AS d"))[0]) == enough:
            break
    return int(count)


def assigned(points: StoredPoints, centres: Floats) -> Result:
    """The points, each with its nearest `centre` and its squared distance `d` from that."""
    squares = ", ".join(f"{_square(each)} AS d{at}" for at, each in enumerate(centres))
    names = [f"d{at}" for at in range(len(centres))]
    least = f"least({', '.join(names)})" if len(names) > 1 else "d0"
    cases = " ".join(f"WHEN {name} = d THEN {at}" for at, name in enumerate(names))
    return points.select(
        f"SELECT *, CASE {cases} END AS centre "
        f"FROM (SELECT *, {least} AS d FROM (SELECT *, {squares} FROM t) AS a) AS b"
    )


def over(rows: Result, statement: str) -> Result:
    return rows.warehouse.select(statement, t=rows)


def _one_pass(points: StoredPoints, centres: Floats) -> tuple[Floats, float]:
    """The means of the centres' rows, and the SSE before the move. A centre without rows stays."""
    statement = f"SELECT centre, sum(d) AS sse, {_each('avg', points)} FROM t GROUP BY centre"
    found, moved = over(assigned(points, centres), statement).to_arrow(), centres.copy()
    moved[found["centre"].to_numpy()] = np.column_stack(found.columns[2:])
    # Rounded, so that the order in which an engine adds cannot decide between equal restarts.
    return moved, float(f"{found['sse'].to_numpy().sum():.10e}")


def _starts(points: StoredPoints, k: int, settings: Settings) -> Iterator[Floats]:
    """Each row draws an exponential waiting time, and the first to arrive is the next centre.

    For k-means++ the rate is the squared distance, which makes a row's chance proportional to it.
    """
    random, axes = np.random.default_rng(settings.seed), ", ".join(points.axes)
    for _ in range(restarts_of(settings, k, settings.restarts or 3)):
        centres: list[Any] = [] if settings.centres is None else list(settings.centres)
        while len(centres) < k:
            draw = scrambled("id", int(random.integers(2**62)))
            wait = f"-ln(({draw} + 1) / {double(BUCKETS + 1)})"
            order = {"farthest-first": "d DESC", "random": f"sign(d) DESC, {draw}"}.get(
                settings.start or "", f"d / {wait} DESC"
            )
            rows, order = (
                (assigned(points, np.array(centres)), order) if centres else (points.table, draw)
            )
            centres.append(
                first_row(over(rows, f"SELECT {axes} FROM t ORDER BY {order}, id LIMIT 1"))
            )
        yield np.array(centres, float)


def _steps(points: StoredPoints, centres: Floats, given: int) -> pa.Table:
    """The steps that added rows to the first centres, as for `starts` but without their `row`."""
    steps = []
    for at in range(given, len(centres)):
        square = ((centres[:at] - centres[at]) ** 2).sum(axis=1).min()
        (whole,) = first_row(over(assigned(points, centres[:at]), "SELECT sum(d) FROM t"))
        step = (square, whole, square / whole if whole else None)
        steps.append(dict(zip(STEPS.names[1:], step, strict=True)))
    return pa.Table.from_pylist(steps, STEPS.remove(0))


def _each(aggregate: str, points: StoredPoints) -> str:
    return ", ".join(f"{aggregate}({x}) AS {aggregate}_{x}" for x in points.axes)


def _square(centre: Floats) -> str:
    return total([f"(x{at} - {double(v)}) * (x{at} - {double(v)})" for at, v in enumerate(centre)])
