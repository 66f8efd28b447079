"""k-means whose iterations are SQL: each pass is one GROUP BY, which returns k rows."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from olapkit.api import Query, Result
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.models import Fit, Nearest
from olapkit.mining.clustering.settings import Settings
from olapkit.mining.clustering.space import Space
from olapkit.mining.clustering.starts import starts
from olapkit.mining.preparation.columns import Floats
from olapkit.mining.reading import has_cells, source

_TOLERANCE = 1e-4


def sql_kmeans(q: Query, space: Space, points: Floats, k: int, settings: Settings) -> Fit:
    """Lloyd's iterations. They stop as scikit-learn's do, when the centres all but stand still."""
    table, metric = _points_table(q, space, points), Metric("euclidean")
    stillness, runs = _TOLERANCE * points.var(axis=0).mean(), []
    for centres, steps in starts(points, metric, k, settings, settings.restarts or 3):
        passes, shift, sse = 0, np.inf, 0.0
        while shift > stillness and passes < (settings.iterations or 300):
            moved, sse = _one_pass(q, table, centres)
            centres, shift, passes = moved, ((moved - centres) ** 2).sum(), passes + 1
        runs.append((sse, centres, passes, steps))
    _, centres, passes, steps = min(runs, key=lambda run: run[0])
    rule = Nearest(centres, np.arange(k))
    return Fit(rule.apply(points, metric), rule, k, {"iterations": passes}, {"starts": steps})


def _one_pass(q: Query, table: Result | pa.Table, centres: Floats) -> tuple[Floats, float]:
    """The means of the centres' rows, and the SSE before the move. A centre without rows stays."""
    squares = ", ".join(
        _sum([f"(x{at} - {_number(v)}) * (x{at} - {_number(v)})" for at, v in enumerate(centre)])
        + f" AS d{number}"
        for number, centre in enumerate(centres)
    )
    least = f"least({', '.join(f'd{number}' for number in range(len(centres)))})"
    cases = " ".join(f"WHEN d{number} = d THEN {number}" for number in range(len(centres)))
    means = ", ".join(f"avg(x{at}) AS m{at}" for at in range(centres.shape[1]))
    found = q.warehouse.select(
        f"SELECT CASE {cases} END AS centre, sum(d) AS sse, {means} "
        f"FROM (SELECT *, {least} AS d FROM (SELECT *, {squares} FROM points)) GROUP BY 1",
        points=table,
    ).to_arrow()
    moved = centres.copy()
    moved[found["centre"].to_numpy()] = np.column_stack(found.columns[2:])
    return moved, float(found["sse"].to_numpy().sum())


def _points_table(q: Query, space: Space, points: Floats) -> Result | pa.Table:
    """The numbers of fact rows are scaled where they are stored. Other points are handed over."""
    is_plain = space.distance == "euclidean" and all(f.kind == "number" for f in space.features)
    if has_cells(q) or not is_plain:
        return pa.table({f"x{at}": column for at, column in enumerate(points.T)})
    known, scaled = [], []
    for at, each in enumerate(space.features):
        x = f"CAST(f{at} AS DOUBLE)"
        known.append(f"isfinite({x})")
        value = f"sign({x}) * ln(1 + abs({x}))" if each.is_logged else x
        filled = f"CASE WHEN isfinite({x}) THEN {value} ELSE {_number(each.fill)} END"
        factor = _number(space.stretch(each) / each.unit)
        scaled.append(f"({filled} - {_number(each.centre)}) * {factor} AS x{at}")
    facts = source(
        q, {f"f{at}": each.text for at, each in enumerate(space.features)}, ordered=False
    )
    statement = f"SELECT {', '.join(scaled)} FROM facts WHERE {' OR '.join(known)}"
    return q.warehouse.select(statement, facts=facts)


def _sum(terms: list[str]) -> str:
    """Balanced, since the engine limits an expression's depth."""
    half = len(terms) // 2
    return f"({_sum(terms[:half])} + {_sum(terms[half:])})" if half else terms[0]


def _number(value: float) -> str:
    return f"({value:.17e})"
