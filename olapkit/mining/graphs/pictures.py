"""Pictures of networks and of subgraphs."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.errors import require
from olapkit.output.charts import COLORS, figure, label

_BARS = 25
_NODES = 300
_PATTERNS, _ACROSS = 12, 4
_NO_AXES: dict[str, Any] = {
    "xaxis": {"visible": False},
    "yaxis": {"visible": False, "scaleanchor": "x"},
    "showlegend": False,
}


def bars(table: pa.Table, name: str, value: str, title: str) -> Any:
    shown = table.slice(0, _BARS).to_pydict()
    trace = {"type": "bar", "orientation": "h", "x": shown[value], "y": [*map(label, shown[name])]}
    yaxis = {"type": "category", "autorange": "reversed"}
    return figure([trace], title, xaxis={"title": value}, yaxis=yaxis)


def groups(links: Any, nodes: pa.Array, group: Any, title: str) -> Any:
    networkx = require("networkx", "mining")
    shown = np.argsort(-np.diff(links.indptr), kind="stable")[:_NODES]
    graph = networkx.from_scipy_sparse_array(links[shown][:, shown])
    places = networkx.spring_layout(graph, seed=0)
    names = [f"{label(nodes[at].as_py())}: community {group[at]}" for at in shown]
    marker = {"size": 9, "color": [COLORS[(each - 1) % len(COLORS)] for each in group[shown]]}
    dots = _at([places[at] for at in graph], mode="markers", hovertext=names, marker=marker)
    return figure([_lines(graph.edges, places), dots], title, **_NO_AXES)


def patterns(table: pa.Table, title: str) -> Any:
    """The largest patterns, each in a cell of a grid."""
    networkx, traces = require("networkx", "mining"), []
    largest = table.sort_by([("edges", "descending")]).slice(0, _PATTERNS)
    for at, row in enumerate(largest.to_pylist()):
        ends = [(each["source"], each["target"]) for each in row["links"]]
        centre = np.array([at % _ACROSS, -(at // _ACROSS)]) * 2.8
        places = networkx.kamada_kawai_layout(networkx.Graph(ends), center=centre)
        names = [label(row["labels"][vertex]) for vertex in places]
        notes = [label(each["label"] or "") for each in row["links"]] + [f"in {row['count']:,}"]
        middles = [(places[u] + places[v]) / 2 for u, v in ends] + [centre - np.array([0, 1.3])]
        marker = {"size": 16, "color": COLORS[5]}
        traces += [
            _lines(ends, places),
            _at(middles, mode="text", text=notes, textfont={"size": 10}),
            _at(places.values(), mode="markers+text", text=names, marker=marker),
        ]
    return figure(traces, title, **_NO_AXES)


def _lines(ends: Iterable[tuple[int, int]], places: Mapping[int, Any]) -> dict[str, Any]:
    points = [point for u, v in ends for point in (places[u], places[v], (None, None))]
    return _at(points, mode="lines", line={"color": "#c9d0d9", "width": 1})


def _at(points: Iterable[Any], **style: Any) -> dict[str, Any]:
    x, y = ([each[axis] for each in points] for axis in (0, 1))
    return {"type": "scatter", "x": x, "y": y, "hoverinfo": "text", **style}
