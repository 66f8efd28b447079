"""Pictures of patterns."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Floats
from olapkit.output.charts import COLORS, figure, label

_BARS = 25
_POINTS = 5000
_GREY = "#c9d0d9"


def supports(table: pa.Table, column: str, title: str) -> Any:
    """Bars for the first patterns."""
    shown = table.slice(0, _BARS).to_pydict()
    places = list(range(len(shown[column])))
    bars = {"type": "bar", "orientation": "h", "x": shown["support"], "y": places}
    names = {"tickvals": places, "ticktext": list(map(_spelled, shown[column]))}
    xaxis = {"title": "support", "tickformat": ".1%"}
    return figure([bars], title, xaxis=xaxis, yaxis=names | {"autorange": "reversed"})


def rules(table: pa.Table, title: str) -> Any:
    """A point for each of the first rules, with the best on top."""
    shown = {name: values[::-1] for name, values in table.slice(0, _POINTS).to_pydict().items()}
    sides = zip(shown["antecedent"], shown["consequent"], strict=True)
    points = {
        "type": "scatter",
        "mode": "markers",
        "x": shown["support"],
        "y": shown["confidence"],
        "text": [f"{_spelled(left)} ⇒ {_spelled(right)}" for left, right in sides],
        "marker": {"color": shown["lift"], "colorscale": "Viridis", "colorbar": {"title": "lift"}},
    }
    xaxis, yaxis = ({"title": name, "tickformat": ".1%"} for name in ("support", "confidence"))
    return figure([points], title, xaxis=xaxis, yaxis=yaxis)


def symbols(table: pa.Table, title: str) -> Any:
    """Each series as steps, with its symbols on them."""
    lines: dict[str, list[dict[str, Any]]] = {}
    for row in table.slice(0, _POINTS).to_pylist():
        lines.setdefault(row["series"], []).append(row)
    traces = [
        {
            "type": "scatter",
            "mode": "lines+text",
            "name": label(name),
            "line": {"shape": "hv"},
            "textposition": "top right",
            "x": [label(row["start"]) for row in rows],
            "y": [row["z"] for row in rows],
            "text": [row["symbol"] for row in rows],
        }
        for name, rows in lines.items()
    ]
    return figure(traces, title, yaxis={"title": "standard deviations"})


def tiled(cells: Floats, rows: list[Any], columns: list[Any], title: str) -> Any:
    """A matrix whose cells are NaN where empty, -1 where uncovered, and else a tile's position."""
    colors = (_GREY, *COLORS)
    scale = [[(at + end) / len(colors), color] for at, color in enumerate(colors) for end in (0, 1)]
    heatmap = {
        "type": "heatmap",
        "z": np.where(cells < 0, 0, cells % len(COLORS) + 1),
        "zmin": -0.5,
        "zmax": len(colors) - 0.5,
        "colorscale": scale,
        "showscale": False,
        "hoverinfo": "skip",
    }
    yaxis = _axis(rows, "baskets") | {"autorange": "reversed"}
    return figure([heatmap], title, xaxis=_axis(columns, "items"), yaxis=yaxis)


def _axis(names: list[Any], title: str) -> dict[str, Any]:
    shown = names if len(names) <= 60 else []
    ticks = {"tickvals": list(range(len(shown))), "ticktext": list(map(label, shown))}
    return ticks | {"title": title, "showgrid": False, "zeroline": False}


def _spelled(pattern: list[Any]) -> str:
    if pattern and isinstance(pattern[0], list):
        return " → ".join(map(_spelled, pattern))
    return ", ".join(map(label, pattern))
