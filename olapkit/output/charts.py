"""Charts, drawn by Plotly. `chart` picks one that fits the shape of a result."""

from __future__ import annotations

import html
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING, Any

from olapkit.errors import OlapError, require, suggest
from olapkit.output.grid import show
from olapkit.output.series import Plot, Series, read_plot
from olapkit.output.values import one_line

if TYPE_CHECKING:
    import pyarrow as pa
    from plotly.graph_objects import Figure

    from olapkit.output.numbers import NumberFormat
    from olapkit.output.shape import Shape

# Neighbours differ in lightness as well as hue, so they stay apart in print.
COLORS = (
    *("#24598f", "#e8913a", "#2f9c8b", "#b8433f", "#8d7cc2", "#7fb3dc"),
    *("#8a6a4a", "#d884ad", "#6f7b88", "#b0b545", "#173247", "#efc75e"),
)
CONFIG = {"displayModeBar": False, "responsive": True}
_AXIS: dict[str, Any] = {"automargin": True, "gridcolor": "#e9edf2", "zerolinecolor": "#b4bdc9"}
_AXIS |= {"title": {"font": {"size": 12}}}
_TEMPLATE = {
    "layout": {
        "colorway": COLORS,
        "font": {"family": "Inter, system-ui, sans-serif", "size": 12, "color": "#2b3542"},
        "title": {"x": 0, "xref": "paper", "font": {"size": 15}},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "legend": {"orientation": "h", "x": 0, "y": 1.02, "yanchor": "bottom"},
        "hoverlabel": {"namelength": -1},
        "bargap": 0.28,
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
_Drawing = tuple[list[dict[str, Any]], dict[str, Any]]


def chart(table: pa.Table, shape: Shape, kind: str | None = None, title: str = "") -> Figure:
    """Draw a result's cells, without its totals.

    Time makes lines, other levels make bars, and two levels with many members make a heatmap.
    Measures in different units get a panel each. An empty cell is a gap, never a zero.
    """
    plot, kind = plan_chart(table, shape, kind)
    traces, layout = KINDS[kind](plot)
    return figure(traces, title, **layout)


def plan_chart(table: pa.Table, shape: Shape, kind: str | None) -> tuple[Plot, str]:
    """The series to draw and the kind of chart, for any library to draw."""
    if kind is not None and kind not in KINDS:
        cause = f"There is no kind of chart '{kind}'."
        raise OlapError("unknown-chart", cause, suggest(kind, KINDS, "kinds"))
    plot = read_plot(table, shape, split=kind != "scatter")
    if kind == "scatter" and len(plot.measures) < 2:
        raise OlapError("bad-chart", "A scatter chart needs two measures.", "add a measure.")
    return plot, kind or _fitting_kind(plot)


def figure(traces: Iterable[Mapping[str, Any]], title: str = "", **layout: Any) -> Figure:
    """Make a figure in olapkit's style from Plotly traces and layout."""
    plotly = require("plotly.graph_objects", "charts")
    margin = {"l": 10, "r": 20, "b": 10, "t": 70 if title else 30}
    defaults = {"template": _TEMPLATE, "title": {"text": label(title)}, "margin": margin}
    return plotly.Figure(list(traces), defaults | layout)


def label(value: Any) -> str:
    """Spell a value so that Plotly shows it as it is, and reads no tag or template in it."""
    text = html.escape(one_line(show(value)), quote=False)
    return text.replace("%{", "%&#123;").replace("$", "&#36;")


def script() -> str:
    """Plotly's JavaScript, for a page that has to work offline."""
    return str(require("plotly.offline", "charts").get_plotlyjs())


def embed(figure: Figure, id: str) -> str:
    """The HTML that draws a figure in a page that has loaded `script()`."""
    return str(figure.to_html(full_html=False, include_plotlyjs=False, div_id=id, config=CONFIG))


def _fitting_kind(plot: Plot) -> str:
    if not plot.levels:
        return "figures"
    if len(plot.members) > len(COLORS):
        return "heatmap"
    if plot.is_time:
        return "line" if len(plot.categories) > 5 else "column"
    if plot.members and len(plot.members) * len(plot.categories) > 40:
        return "heatmap"
    is_crowded = not plot.members and len(plot.measures) == 2 and len(plot.categories) > 30
    return "scatter" if is_crowded else "bar"


def _lines(plot: Plot, **style: Any) -> _Drawing:
    mode = "lines+markers" if len(plot.categories) <= 60 else "lines"
    look = {"type": "scatter", "mode": mode, "marker": {"size": 5}} | style
    traces, layout = _panels(plot, look, horizontal=False)
    return traces, layout | {"hovermode": "x unified"}


def _bars(plot: Plot, *, horizontal: bool, stacked: bool = False) -> _Drawing:
    look: dict[str, Any] = {"type": "bar", "orientation": "h" if horizontal else "v"}
    count = len(plot.categories) * (1 if stacked else max(map(len, plot.panels), default=1))
    if horizontal and not stacked:
        look |= {"texttemplate": "%{hovertext}", "textposition": "outside", "cliponaxis": False}
        look |= {"constraintext": "none", "textfont": {"size": 11}}
    traces, layout = _panels(plot, look, horizontal=horizontal)
    if "texttemplate" in look:
        _leave_room_for_labels(plot, layout)
    if horizontal:
        layout["height"] = min(100 + 24 * count, 1600)
    return traces, layout | {"barmode": "relative" if stacked else "group"}


def _leave_room_for_labels(plot: Plot, layout: dict[str, Any]) -> None:
    for index, panel in enumerate(plot.panels):
        values = [0, *(v for series in panel for v in _floats(series.values) if v is not None)]
        low, high = min(values), max(values)
        room = (high - low) * 0.2 * len(plot.panels)
        ends = [low and low - room, high and high + room]
        layout[f"xaxis{index + 1 if index else ''}"]["range"] = ends


def _panels(plot: Plot, look: Mapping[str, Any], *, horizontal: bool) -> _Drawing:
    """Draw each panel against its own axis of values, all on one axis of categories."""
    along, across = "yx" if horizontal else "xy"
    count, names = len(plot.panels), list(dict.fromkeys(one.name for one in plot.series))
    has_legend = any(len(panel) > 1 for panel in plot.panels) or bool(plot.members)
    layout: dict[str, Any] = {
        f"{along}axis": _category_axis(plot, horizontal=horizontal),
        "showlegend": has_legend,
        "legend": {"traceorder": "normal"},
        "height": 140 + 220 * count,
    }
    traces: list[dict[str, Any]] = []
    categories = [label(category) for category in plot.categories]
    for index, panel in enumerate(plot.panels):
        axis, place = str(index + 1) if index else "", index if horizontal else count - 1 - index
        gap = 0.06 if count > 1 else 0
        start = place * (1 + gap) / count
        layout[f"{across}axis{axis}"] = _value_axis(panel) | {
            "domain": [start, min(start + (1 + gap) / count - gap, 1)],
            "anchor": along,
        }
        if not horizontal:
            layout["xaxis"]["anchor"] = f"y{axis}"
        for series in panel:
            color = COLORS[names.index(series.name) % len(COLORS)]
            trace = {
                along: categories,
                across: _floats(series.values),
                f"{across}axis": across + axis,
                "name": label(series.name),
                "legendgroup": label(series.name),
                "showlegend": index == 0 or not plot.members,
                "hovertext": _texts(series),
                "hovertemplate": "%{y}: %{hovertext}" if horizontal else "%{hovertext}",
                "marker": {"color": color, **look.get("marker", {})},
            }
            traces.append({**look, **trace})
    return traces, layout


def _heatmap(plot: Plot) -> _Drawing:
    """Draw the first measure; time, or else the pivot, runs across."""
    series = [one for one in plot.series if one.measure == plot.measures[0]]
    axes = [[label(one.name) for one in series], [label(name) for name in plot.categories]]
    values, texts = [_floats(one.values) for one in series], [_texts(one) for one in series]
    if not plot.is_time:
        axes.reverse()
        values, texts = (list(map(list, zip(*rows, strict=True))) for rows in (values, texts))
    is_signed = any(value is not None and value < 0 for row in values for value in row)
    scale = [COLORS[3], "#f7f7f7", COLORS[0]] if is_signed else ["#f1f6fb", "#7fb3dc", "#173f6b"]
    trace: dict[str, Any] = {"type": "heatmap", "y": axes[0], "x": axes[1], "z": values}
    trace["text"] = texts
    trace |= {"colorscale": scale, "zmid": 0 if is_signed else None, "xgap": 1, "ygap": 1}
    trace |= {"hovertemplate": "%{y}, %{x}: %{text}<extra></extra>", "hoverongaps": False}
    trace["texttemplate"] = "%{text}" if len(axes[1]) <= 8 else None
    trace["colorbar"] = {"thickness": 12, "outlinewidth": 0, **_ticks(series)}
    axis = {"type": "category", "showgrid": False}
    layout = {"xaxis": axis, "yaxis": axis | {"autorange": "reversed"}}
    return [trace], layout | {"height": min(140 + 24 * len(axes[0]), 1600)}


def _scatter(plot: Plot) -> _Drawing:
    x, y = plot.series[:2]
    points = zip(plot.categories, _texts(x), _texts(y), strict=True)
    trace = {"type": "scatter", "mode": "markers", "x": _floats(x.values), "y": _floats(y.values)}
    trace["hovertext"] = [f"{label(name)}<br>{across}, {up}" for name, across, up in points]
    trace["hovertemplate"] = "%{hovertext}<extra></extra>"
    return [trace], {"xaxis": _value_axis([x]), "yaxis": _value_axis([y]), "height": 420}


def _figures(plot: Plot) -> _Drawing:
    """With no level to draw along, show each measure as a large number."""
    notes = [
        {"text": f"<b>{text}</b><br><sub>{label(series.name)}</sub>", "font": {"size": 24}}
        | {"x": (index + 0.5) / len(plot.series), "y": 0.5, "xanchor": "center"}
        | {"xref": "paper", "yref": "paper", "showarrow": False}
        for index, series in enumerate(plot.series)
        for text in _texts(series)[:1]
    ]
    hidden = {"visible": False}
    return [], {"annotations": notes, "xaxis": hidden, "yaxis": hidden, "height": 180}


def _category_axis(plot: Plot, *, horizontal: bool) -> dict[str, Any]:
    axis: dict[str, Any] = {"type": "category", "showgrid": False, "ticklabelstandoff": 4}
    if horizontal:
        return axis | {"autorange": "reversed"}
    if plot.is_dated:
        return axis | {"type": "date"}
    if plot.is_time and len(plot.categories) > 8:
        return axis | {"nticks": 8, "tickangle": 0}
    return axis


def _value_axis(panel: Sequence[Series]) -> dict[str, Any]:
    measures = {series.measure for series in panel}
    title = measures.pop() if len(measures) == 1 else ""  # The legend names several.
    return {"title": {"text": label(title), "standoff": 8}, "rangemode": "tozero", **_ticks(panel)}


def _ticks(panel: Sequence[Series]) -> dict[str, Any]:
    style: NumberFormat | None = panel[0].format if panel else None
    if style is None:
        return {}
    ticks: dict[str, Any] = {"tickprefix": label(style.prefix), "ticksuffix": label(style.suffix)}
    ticks["separatethousands"] = style.comma
    return ticks | ({"tickformat": "~%"} if style.kind == "%" else {"exponentformat": "B"})


def _floats(values: Sequence[float | Decimal | None]) -> list[Any]:
    return [None if value is None or not math.isfinite(value) else float(value) for value in values]


def _texts(series: Series) -> list[Any]:
    return ["" if value is None else label(series.format(value)) for value in series.values]


KINDS: dict[str, Callable[[Plot], _Drawing]] = {
    "line": _lines,
    "area": lambda plot: _lines(plot, mode="lines", stackgroup="all"),
    "bar": lambda plot: _bars(plot, horizontal=True),
    "column": lambda plot: _bars(plot, horizontal=False),
    "stacked": lambda plot: _bars(plot, horizontal=not plot.is_time, stacked=True),
    "heatmap": _heatmap,
    "scatter": _scatter,
    "figures": _figures,
}
