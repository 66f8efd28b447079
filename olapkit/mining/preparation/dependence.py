"""How columns depend on each other: correlation, chi-square and the correlation ratio, in SQL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, require
from olapkit.mining.columns import is_number
from olapkit.mining.keys import is_id
from olapkit.mining.methods import method
from olapkit.mining.reading import source
from olapkit.mining.results import Mined
from olapkit.mining.rows import choose_columns
from olapkit.mining.significance import adjust
from olapkit.output import charts

MOST_COLUMNS = 100
MOST_CATEGORIES = 1000
SCHEMA = pa.schema(
    dict.fromkeys(("first", "second", "test"), pa.string())
    | {"count": pa.int64(), "strength": pa.float64(), "statistic": pa.float64(), "df": pa.int64()}
    | {"p_value": pa.float64()}
)
_CHI_SQUARE = """
    SELECT sum(n), count(DISTINCT a), count(DISTINCT b), sum(n) * (sum(n / across * n / down) - 1)
    FROM (
        SELECT *, sum(n) OVER (PARTITION BY a) AS across, sum(n) OVER (PARTITION BY b) AS down
        FROM (SELECT *, count(*) AS n FROM data WHERE a IS NOT NULL AND b IS NOT NULL GROUP BY a, b)
    )
"""
_ANOVA = """
    SELECT sum(n), count(*), sum(n * (mean - grand) * (mean - grand)), sum(n * spread)
    FROM (
        SELECT *, sum(n * mean) OVER () / sum(n) OVER () AS grand
        FROM (
            SELECT count(*) AS n, avg(x) AS mean, var_pop(x) AS spread
            FROM (SELECT a, CAST(b AS DOUBLE) AS x FROM data)
            WHERE a IS NOT NULL AND isfinite(x) GROUP BY a
        )
    )
"""
_PEARSON = """
    SELECT count(*), corr(x, y)
    FROM (SELECT CAST(a AS DOUBLE) AS x, CAST(b AS DOUBLE) AS y FROM data)
    WHERE isfinite(x) AND isfinite(y)
"""
_Test = tuple[str, int, float, float, int, float]


class Correlations(Mined):
    def plot(self, kind: str | None = None, title: str = "") -> Any:
        """A heatmap of the strengths."""
        first, second, z = (
            self.table[name].to_pylist() for name in ("first", "second", "strength")
        )
        x, y = (
            [charts.label(name) for name in names] for names in (first + second, second + first)
        )
        trace = {"type": "heatmap", "x": x, "y": y, "z": z * 2, "zmin": -1, "zmax": 1}
        axis = {"type": "category", "categoryorder": "category ascending"}
        return charts.figure([trace | {"colorscale": "RdBu"}], title, xaxis=axis, yaxis=axis)


@method
def correlations(q: Query, columns: Sequence[str] = ()) -> Correlations:
    """Test each pair of columns for dependence, the strongest first.

    Two numbers get Pearson's r. Two categories get the chi-square test, with no continuity
    correction, and Cramér's V. One of each gets an analysis of variance and the correlation ratio.
    A pair counts the rows that have both values, and is left out if either is then constant.

    Args:
        columns: The columns to compare. By default, all but keys and those with over 1,000
            categories.

    Examples:
        olapkit mine correlations retail.duckdb sales --columns price,channel,customer.segment
    """
    sources, names, keys = choose_columns(q, columns)
    chosen = list(dict.fromkeys(names.values())) or [name for name in sources if name not in keys]
    if len(chosen) > MOST_COLUMNS:
        cause = f"At most {MOST_COLUMNS} columns can be compared, not {len(chosen):,}."
        raise OlapError("too-large", cause, "name those to compare.")

    def ask(sql: str, **read: str) -> pa.Table:
        data = source(q, {alias: sources[name] for alias, name in read.items()}, ordered=False)
        return q.warehouse.select(sql, data=data).to_arrow()

    def figures(sql: str, a: str, b: str) -> list[float]:
        return [float(each[0].as_py() or 0) for each in ask(sql, a=a, b=b).columns]

    types = {name: ask("FROM data LIMIT 0", a=name)["a"].type for name in chosen}
    chosen = [name for name in chosen if columns or not is_id(name, types[name])]
    numeric = {name: is_number(types[name]) for name in chosen}
    if not columns:
        kinds = f"SELECT DISTINCT a FROM data LIMIT {MOST_CATEGORIES + 1}"
        chosen = [n for n in chosen if numeric[n] or len(ask(kinds, a=n)) <= MOST_CATEGORIES]
    rows: list[dict[str, Any]] = []
    for a, b in combinations(chosen, 2):
        if numeric[a] and numeric[b]:
            test = _pearson(*figures(_PEARSON, a, b))
        elif numeric[a] or numeric[b]:
            test = _anova(*figures(_ANOVA, *((b, a) if numeric[a] else (a, b))))
        else:
            test = _chi_square(*figures(_CHI_SQUARE, a, b))
        if test:
            rows.append(dict(zip(SCHEMA.names, (a, b, *test), strict=True)))
    rows.sort(key=lambda row: -round(abs(row["strength"]), 9))
    table = pa.Table.from_pylist(rows, SCHEMA)
    table = table.append_column(
        "q_value", pa.array(adjust(np.asarray(table["p_value"])), pa.float64())
    )
    formats = {"strength": ".3f", "statistic": ",.2f", "p_value": ".4f", "q_value": ".4f"}
    return Correlations(q, table, f"{len(rows):,} pairs of {len(chosen):,} columns.", formats)


def _special() -> Any:
    return require("scipy.special", "mining")


def _pearson(size: float, r: float) -> _Test | None:
    if size < 3 or math.isnan(r):
        return None
    r = max(-1.0, min(r, 1.0))
    t = r * math.sqrt((size - 2) / max(1 - r * r, 1e-30))
    return "pearson", int(size), r, t, int(size) - 2, 2 * _special().stdtr(size - 2, -abs(t))


def _anova(size: float, groups: float, between: float, inside: float) -> _Test | None:
    if not 1 < groups < size or not between + inside:
        return None
    f = between / (groups - 1) / (max(inside, between * 1e-30) / (size - groups))
    eta, p = math.sqrt(between / (between + inside)), _special().fdtrc(groups - 1, size - groups, f)
    return "anova", int(size), eta, f, int(groups) - 1, p


def _chi_square(size: float, height: float, width: float, statistic: float) -> _Test | None:
    if min(height, width) < 2:
        return None
    statistic, df = max(statistic, 0), int((height - 1) * (width - 1))
    v = math.sqrt(statistic / size / (min(height, width) - 1))
    return "chi-square", int(size), v, statistic, df, _special().chdtrc(df, statistic)
