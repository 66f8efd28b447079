"""Clusters as dense regions: DBSCAN on neighbourhoods, and STING on a grid."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, Place, require
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.models import NOISE, Fit, Grid, Nearest
from olapkit.mining.clustering.scores import elbow
from olapkit.mining.clustering.settings import MOST_ROWS, Settings, refuse_pairs
from olapkit.mining.clustering.space import Space
from olapkit.mining.columns import array
from olapkit.mining.methods import within

MOST_NEIGHBOURS = 200_000_000
MOST_AXES = 6
_MARGIN = 1.5
_TREE_AXES, _WIDE_ROWS, _PROBES = 16, 30_000, 1000


def dbscan(points: Floats, metric: Metric, settings: Settings) -> Fit:
    """Ester et al. (1996). A row counts itself among its neighbours.

    We depart in one point: a border row joins its nearest core row, so row order has no effect.
    """
    if metric.name == "mixed":
        refuse_pairs("dbscan with the mixed distance", len(points), MOST_ROWS["kmedoids"])
    elif points.shape[1] > _TREE_AXES:
        refuse_pairs(f"dbscan on over {_TREE_AXES} coordinates", len(points), _WIDE_ROWS)
    least = settings.min_points or min(max(4, 2 * points.shape[1]), 20)
    random = np.random.default_rng(settings.seed)
    probes = points[random.choice(len(points), min(len(points), _PROBES), replace=False)]
    radius = _knee(points, probes, metric, least) if settings.radius is None else settings.radius
    reach = radius * (1 + 1e-9)  # 0.4 - 0.1 is within 0.3
    distinct, places, counts = np.unique(points, return_inverse=True, return_counts=True, axis=0)
    left, right = _pairs(distinct, metric, reach, random).T
    sizes = counts.astype(float)
    for one, other in ((left, right), (right, left)):
        sizes += np.bincount(one, counts[other], len(distinct))
    is_core = sizes >= least
    linked = is_core[left] & is_core[right]
    regions = _components(left[linked], right[linked], len(distinct))
    found, numbers = np.unique(regions[is_core], return_inverse=True)
    rule, clusters = Nearest(distinct[is_core], numbers, reach), np.full(len(distinct), NOISE)
    clusters[is_core] = numbers
    clusters[~is_core] = rule.apply(distinct[~is_core], metric)["cluster"]
    roles = np.where(is_core, 0, np.where(clusters == NOISE, 2, 1))
    outcome = {
        "cluster": clusters[places],
        "role": pa.array(["core", "border", "noise"]).take(roles[places]),
        "neighbours": sizes.astype(np.int64)[places],
    }
    return Fit(outcome, rule, len(found), {"radius": radius, "min_points": least}, {})


def _knee(points: Floats, probes: Floats, metric: Metric, least: int) -> float:
    """A radius from the bend of the sorted distances to the `least`-th neighbour.

    At the bend itself, chance gaps break the sparser clusters into pieces, so a margin is added.
    """
    rank = min(least, len(points))
    if metric.name == "mixed":
        gaps = np.partition(metric.between(probes, points), rank - 1)[:, rank - 1]
    else:
        gaps = metric.from_tree(metric.tree(points).query(probes, [rank], p=metric.power)[0][:, 0])
    # A few far outliers would put the bend at the curve's very end.
    curve = np.sort(gaps)[::-1][len(gaps) // 100 :]
    return _MARGIN * float(curve[elbow(curve)])


def _pairs(points: Floats, metric: Metric, reach: float, random: np.random.Generator) -> Codes:
    """Each pair of neighbours once."""
    if metric.name == "mixed":
        return np.argwhere(np.triu(metric.between(points, points) <= reach, 1))
    tree, length = metric.tree(points), metric.to_tree(reach)
    probes = points[random.integers(len(points), size=200)]
    each = tree.query_ball_point(probes, length, metric.power, return_length=True).mean()
    if each * len(points) > MOST_NEIGHBOURS:
        cause = f"Each of {len(points):,} rows has some {each:,.0f} neighbours: too many pairs."
        fix = "give a smaller radius, or use sting or kmeans, which scale."
        raise OlapError("too-large", cause, fix, Place("radius"))
    return np.asarray(tree.query_pairs(length, metric.power, output_type="ndarray"))


def _components(left: Codes, right: Codes, size: int) -> Codes:
    sparse = require("scipy.sparse", "mining")
    graph = sparse.coo_array((np.ones(len(left), bool), (left, right)), (size, size))
    return np.asarray(sparse.csgraph.connected_components(graph, directed=False)[1])


def sting(points: Floats, values: Sequence[Floats], space: Space, settings: Settings) -> Fit:
    """Wang, Yang and Muntz (1997): layers of cells, each twice as fine as the one above.

    One pass fills the bottom layer, and the others are merged from it. A cell is relevant if it
    has `min_points` rows, so nothing under an irrelevant one is. The paper estimates relevance
    from a distribution; counts make it exact. Relevant bottom cells that touch are a cluster.
    """
    rows, axes = points.shape
    if axes > MOST_AXES or any(each.kind == "category" for each in space.features):
        cause = f"sting lays a grid over at most {MOST_AXES} features, and none may be a category."
        raise OlapError("bad-value", cause, "name such features, or use dbscan.", Place("features"))
    depth = settings.depth or max(2, min(round(math.log2(rows / 8) / axes), 6))
    within("depth", depth, 1, 60 // axes)
    none, side = np.zeros(0, np.int64), 2**depth
    grid = Grid(points.min(axis=0), points.max(axis=0), side, none, none)
    least = settings.min_points or max(2, math.ceil(rows / side**axes))
    layers = _layers(grid.locate(points), values, space, depth)
    bottom = layers[-1]
    cells = bottom["cell"].to_numpy()[bottom["rows"].to_numpy() >= least].astype(np.int64)
    places = np.column_stack(np.unravel_index(cells, (side,) * axes)).astype(float)
    left, right = space.metric.tree(places).query_pairs(1, np.inf, output_type="ndarray").T
    grid = replace(grid, cells=cells, clusters=_components(left, right, len(cells)))
    table = pa.concat_tables(layers)
    table = table.append_column("relevant", [table["rows"].to_numpy() >= least])
    count, figures = len(np.unique(grid.clusters)), {"depth": depth, "min_points": least}
    return Fit(grid.apply(points, space.metric), grid, count, {**figures}, {"grid": table})


def _layers(cells: Codes, values: Sequence[Floats], space: Space, depth: int) -> list[pa.Table]:
    """For each layer from the top, its occupied cells with their statistics in the data's units."""
    order = np.argsort(cells, kind="stable")
    data, axes = np.column_stack(values)[order], len(values)
    is_known = ~np.isnan(data)
    origin = np.nan_to_num(np.fmin.reduce(data))  # sums of squares lose less near zero
    shifted = np.where(is_known, data - origin, 0)
    parts: list[Any] = [
        np.ones(len(data), np.int64),
        is_known * 1.0,
        shifted,
        shifted**2,
        data,
        data,
    ]
    merges = [np.add] * 4 + [np.fmin, np.fmax]
    cells, layers = cells[order], []
    for layer in range(depth, -1, -1):
        cells, firsts = np.unique(cells, return_index=True)
        parts = [merge.reduceat(part, firsts) for merge, part in zip(merges, parts, strict=True)]
        rows, known, sums, squares, lows, highs = parts
        known = np.where(known > 0, known, np.nan)
        spread = np.sqrt(np.maximum(squares / known - (sums / known) ** 2, 0))
        statistics = {"mean": sums / known + origin, "deviation": spread, "min": lows, "max": highs}
        columns = {
            f"{name} {each.name}": array(found[:, at])
            for at, each in enumerate(space.features)
            for name, found in statistics.items()
        }
        head = {"layer": np.full(len(cells), layer), "cell": cells, "rows": rows}
        layers.append(pa.table(head | columns))
        if layer:
            halved = tuple(each // 2 for each in np.unravel_index(cells, (2**layer,) * axes))
            cells = np.asarray(np.ravel_multi_index(halved, (2 ** (layer - 1),) * axes))
            order = np.argsort(cells, kind="stable")
            cells, parts = cells[order], [part[order] for part in parts]
    return layers[::-1]
