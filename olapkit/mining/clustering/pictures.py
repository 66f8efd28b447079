"""Pictures of a clustering: its rows, its dendrogram, and its scores by k."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.space import Space
from olapkit.output.charts import COLORS, figure, label

_MOST_DOTS, _MOST_BRANCHES, _MOST_TRACES = 5000, 60, 24


def scatter(
    space: Space, values: Sequence[Floats], points: Floats, clusters: Codes, title: str
) -> Any:
    """Two numbers as they are. Any other features are shown by two principal components."""
    rows = np.random.default_rng(0).permutation(len(points))[:_MOST_DOTS]
    if [each.kind for each in space.features] == ["number"] * 2:
        (x, y), names = (column[rows] for column in values), [f.name for f in space.features]
    else:
        shown = np.column_stack([np.nan_to_num(points[rows]), np.zeros(len(rows))])
        shown -= shown.mean(axis=0)
        x, y = np.linalg.eigh(shown.T @ shown)[1][:, :-3:-1].T @ shown.T
        names = ["first principal component", "second principal component"]
    owners = np.minimum(clusters[rows], _MOST_TRACES)
    others = {-1: "noise", _MOST_TRACES: "other clusters"}
    traces = [
        {
            "type": "scatter",
            "mode": "markers",
            "x": x[owners == number],
            "y": y[owners == number],
            "name": others.get(number, f"cluster {number}"),
            "marker": {"color": "#b4bdc9" if number < 0 else COLORS[number % len(COLORS)]},
        }
        for number in np.unique(owners).tolist()
    ]
    across, up = ({"title": {"text": label(name)}} for name in names)
    return figure(traces, title, xaxis=across, yaxis=up)


def dendrogram(
    merges: pa.Table, leaves: Codes, names: Sequence[str], clusters: Codes, title: str
) -> Any:
    """The top of the tree. A branch that lies within one cluster has its colour."""
    nodes, size = {each["node"]: each for each in merges.to_pylist()}, len(merges) + 1
    firsts, sizes = np.unique(leaves, return_index=True, return_counts=True)[1:]
    ticks: list[str] = []
    traces: list[dict[str, Any]] = []

    def draw(node: int) -> tuple[float, float, int | None]:
        if node < max(size, 2 * size - _MOST_BRANCHES):
            rows = nodes[node]["rows"] if node in nodes else sizes[node]
            while node in nodes:
                node = nodes[node]["left"]
            ticks.append(label(names[firsts[node]]) if rows == 1 else f"{rows:,} rows")
            return len(ticks) - 1, 0.0, int(clusters[firsts[node]])
        (x0, y0, one), (x1, y1, other) = draw(nodes[node]["left"]), draw(nodes[node]["right"])
        top, owner = nodes[node]["height"], one if one == other else None
        line = {"color": "#b4bdc9" if owner is None else COLORS[owner % len(COLORS)]}
        path = {"x": [x0, x0, x1, x1], "y": [y0, top, top, y1]}
        traces.append({"type": "scatter", "mode": "lines", "line": line, "name": "", **path})
        return (x0 + x1) / 2, top, owner

    draw(2 * size - 2)
    across = {"tickvals": list(range(len(ticks))), "ticktext": ticks, "showgrid": False}
    up = {"title": {"text": "height"}}
    return figure(traces, title, xaxis=across | {"zeroline": False}, yaxis=up, showlegend=False)


def curves(choices: pa.Table, title: str) -> Any:
    second = "bic" if "bic" in choices.column_names else "silhouette"
    ks = choices["k"].to_pylist()
    traces = [
        {"type": "scatter", "x": ks, "y": choices[name].to_pylist(), "name": name, "yaxis": axis}
        for name, axis in (("sse", "y"), (second, "y2"))
    ]
    return figure(
        traces,
        title,
        xaxis={"title": {"text": "k"}, "dtick": 1},
        yaxis={"title": {"text": "sse"}},
        yaxis2={"title": {"text": second}, "overlaying": "y", "side": "right", "showgrid": False},
    )
