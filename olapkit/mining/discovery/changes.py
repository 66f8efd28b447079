"""Explains a change by the few cells that account for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, suggest
from olapkit.mining import significance
from olapkit.mining.columns import member_texts
from olapkit.mining.discovery import cells, contrasts
from olapkit.mining.discovery.cells import Axis, Cell
from olapkit.mining.discovery.contrasts import Contrast
from olapkit.mining.discovery.findings import Findings
from olapkit.mining.discovery.periods import Periods, read_periods, time_axis
from olapkit.mining.discovery.survey import Cuboid, Slab, Survey
from olapkit.mining.measures import dissect
from olapkit.mining.methods import bad_value, method, within
from olapkit.mining.reading import hides_cells, no_data
from olapkit.mining.thresholds import Share, share
from olapkit.output import charts
from olapkit.output.numbers import NumberFormat

_MOST_PAIRS = 24


class Explanation(Findings):
    """The cells behind the move of a total from `before` to `after`, and what is left, `rest`."""

    before: Any
    after: Any
    rest: Any
    periods: Sequence[str]

    def plot(self, kind: str | None = None, title: str = "") -> Any:
        """A waterfall from the earlier total, through each cell's effect, to the later one."""
        names = [self.periods[0], *self.table["cell"].to_pylist(), "the rest", self.periods[1]]
        steps = [self.before, *self.table["effect"].to_pylist(), self.rest, self.after]
        trace = {
            "type": "waterfall",
            "orientation": "h",
            "y": [charts.label(name) for name in names],
            "x": [float(each or 0) for each in steps],
            "measure": ["absolute", *["relative"] * (len(steps) - 2), "absolute"],
        }
        return charts.figure([trace], title, yaxis={"type": "category", "autorange": "reversed"})


class _History(NamedTuple):
    query: Query
    periods: Periods
    pairs: list[list[int]]


class _Pick(NamedTuple):
    axes: Cuboid
    cell: Cell
    p_value: float
    q_value: float

    @property
    def condition(self) -> str:
        return cells.condition(self.axes, self.cell)

    @property
    def others(self) -> str:
        return f"NOT coalesce({self.condition}, false)"


@method
def explain_change(
    q: Query,
    *,
    after: str | int | date | None = None,
    before: str | int | date | None = None,
    over: str | None = None,
    levels: Sequence[str] = (),
    depth: int = 2,
    k: int = 5,
    fdr: Share = 0.05,
) -> Explanation:
    """Explain why the query's first measure changed, by the few cells that account for it.

    It takes the cell whose change departs most from that of the others, sets its facts aside, and
    looks again, until what is left could be noise. A cell's effect is the part of the total's
    change that goes away without it; facts in several cells count under the one found first. Each
    figure is computed from the facts, for any measure.

    Args:
        after: The period to explain. By default, the last whole one.
        before: The period to compare it with. By default, the one before.
        over: The level of the two. By default, the query's level of time, or else months. Any
            level will do, to compare two regions, say.
        levels: The levels to search, with their ancestors. By default, the query's, or else all
            that have at most 200 members.
        depth: The most levels in one cell.
        k: The most cells to report.
        fdr: The false discovery rate. At 1, the cells are reported however weak they are.

    Examples:
        olapkit mine explain-change retail.duckdb sales -m revenue --after 2025-09
    """
    within("depth", depth, 1)
    within("k", k, 1, 100)
    rate = float(share(fdr, "fdr"))
    if hides_cells(q):
        cause = "A change is that of all the facts under the filter, so no cells can be hidden."
        raise OlapError("bad-query", cause, "leave out 'having', 'top' and 'limit'; set 'k'.")
    measure, time = dissect(q), time_axis(q, over)
    every = read_periods(q, time)
    two, notes = _two_periods(every, before, after)
    periods = every.take(two)
    survey = Survey(measure, periods, squares=True, notes=notes)
    scope = _during(q, periods)
    named = [Axis.of(q, name) for name in levels] or cells.own_axes(q)
    named = [each for each in named if each.name != time.name and not each.is_above(time)]
    cuboids = survey.cuboids(scope, depth, named)
    picks = (
        list(_peel(scope, survey, _history(q, every, *two), cuboids, k, rate)) if cuboids else []
    )
    return _explanation(q, scope, survey, picks)


def _two_periods(periods: Periods, before: Any, after: Any) -> tuple[list[int], list[str]]:
    texts, labels = periods.texts, member_texts(periods.members, [periods.axis.name])

    def find(name: str, member: Any) -> int:
        text = str(member).strip().lower()
        for spelled in (texts, labels):
            if len(found := [at for at, each in enumerate(spelled) if each.lower() == text]) == 1:
                return found[0]
        fix = suggest(text, texts[::-1], f"members of {periods.axis.name} under the filter")
        raise bad_value(name, member, f"{fix} For another level, set 'over'.")

    last = len(periods) - 1 - (len(periods) - 1 in periods.partial)
    late = last if after is None else find("after", after)
    early = late - 1 if before is None else find("before", before)
    if early < 0:
        cause = f"The filter keeps no member of {periods.axis.name} before {texts[late]}."
        raise no_data(cause, "widen the filter, or name 'before'.")
    if early == late:
        raise bad_value("before", before, "name another period than 'after'.")
    partial = [texts[at] for at in (early, late) if at in periods.partial]
    return [early, late], [f"The facts cover only part of {each}." for each in partial]


def _during(q: Query, periods: Periods) -> Query:
    tests = (f"({cells.condition([periods.axis], row)})" for row in periods.members.to_pylist())
    return q.filter_only().where(" OR ".join(tests))


def _history(q: Query, periods: Periods, early: int, late: int) -> _History | None:
    """The nearest other pairs of periods that lie as far apart, if there are enough."""
    usable = set(np.flatnonzero(periods.counts).tolist()) - {late, *periods.partial}
    ends = [at for at in usable if at + early - late in usable]
    if len(ends) < contrasts.FEWEST_PAIRS:
        return None
    ends = sorted(ends, key=lambda at: (abs(at - late), at))[:_MOST_PAIRS]
    pairs = np.add.outer(ends, [early - late, 0])
    used = np.unique(pairs)
    return _History(q, periods.take(used.tolist()), np.searchsorted(used, pairs).tolist())


def _peel(
    scope: Query,
    survey: Survey,
    history: _History | None,
    cuboids: Sequence[Cuboid],
    k: int,
    rate: float,
) -> Iterator[_Pick]:
    """Greedy, in the manner of Sarawagi's DIFF (1999), with a test in place of a fixed size."""
    order = {tuple(axis.name for axis in each): at for at, each in enumerate(cuboids)}

    def read(by: Survey, facts: Query) -> list[Slab]:
        slabs = by.slabs(facts, [(), *cuboids])
        return sorted(slabs, key=lambda slab: order.get(tuple(a.name for a in slab.axes), -1))

    @cache
    def look(conditions: tuple[str, ...]) -> tuple[list[Contrast], bool]:
        total, *others = read(survey, scope.where(*conditions))
        found = [contrasts.contrast(slab, total, survey.measure) for slab in others]
        return found, bool(total.counts.any()) and contrasts.is_regular(found, total)

    aside: tuple[str, ...] = ()
    for _ in range(k):
        found, regular = look(aside)
        gains, own = (np.concatenate([getattr(c, key) for c in found]) for key in ("gains", "own"))
        if not gains.any():
            return
        # Of cells that explain as much, the one that itself moved, and then the simplest.
        ranking = np.lexsort((-own.astype(np.float32), -(gains / gains.max()).round(9)))
        # The suspect makes all other cells look off, so noise is measured without it.
        background = look((*aside, _pick(found, ranking[0]).others))[0]
        p = np.concatenate(contrasts.p_values(found, background, survey.measure, regular))
        if regular and history:
            facts = _during(history.query, history.periods).where(*aside)
            total, *past = read(replace(survey, periods=history.periods), facts)
            usual = [
                contrasts.by_history(now, own, total, history.pairs, survey.measure)
                for now, own in zip(found, past, strict=True)
            ]
            p = np.maximum(p, np.concatenate(usual))
        adjusted = np.ones(len(p))
        adjusted[~np.isnan(p)] = significance.adjust(p[~np.isnan(p)])
        if not len(passing := ranking[(adjusted[ranking] <= rate) & (gains[ranking] > 0)]):
            return
        pick = _pick(
            found, passing[0], float(np.nan_to_num(p[passing[0]], nan=1)), adjusted[passing[0]]
        )
        aside += (pick.others,)
        yield pick


def _pick(found: Sequence[Contrast], at: int, p_value: float = 1, q_value: float = 1) -> _Pick:
    starts = np.cumsum([0, *(len(each.gains) for each in found)])
    which = int(np.searchsorted(starts, at, "right")) - 1
    slab = found[which].slab
    return _Pick(slab.axes, slab.cell(at - starts[which]), p_value, q_value)


def _explanation(q: Query, scope: Query, survey: Survey, picks: Sequence[_Pick]) -> Explanation:
    measure, periods = survey.measure, survey.periods

    def values(of: Query) -> tuple[Any, Any, Any]:
        (early, late), _ = survey.exact(of, (periods.axis,), periods.members.to_pylist())
        return early, late, _minus(late, early)

    before, after, change = values(scope)
    rows, rest, others = [], change, scope
    for pick in picks:
        own, others = values(scope.where(pick.condition)), others.where(pick.others)
        effect, rest = _minus(rest, left := values(others)[2]), left
        part = float(effect / change) if change and effect is not None else None
        rows.append(
            (cells.describe(pick.axes, pick.cell), *own, effect, part, pick.p_value, pick.q_value)
        )
    order = sorted(range(len(rows)), key=lambda at: -(rows[at][5] or 0))
    rows, picks = [rows[at] for at in order], [picks[at] for at in order]
    kind = survey.exact(scope, (periods.axis,), [])[1]
    figures = dict.fromkeys(("before", "after", "change", "effect"), kind)
    schema = pa.schema(
        {"cell": pa.string()}
        | figures
        | dict.fromkeys(("share", "p_value", "q_value"), pa.float64())
    )
    table = pa.Table.from_pylist(
        [dict(zip(schema.names, row, strict=True)) for row in rows], schema
    )
    pattern = measure.format or (",.4f" if pa.types.is_floating(kind) else ",")

    def shown(value: Any) -> str:
        return "nothing" if value is None else NumberFormat.parse(pattern)(value)

    growth = f" ({float(change / abs(before)):+.1%})" if before and measure.is_amount else ""
    early, late = periods.texts
    lines = [
        f"{measure.name} went from {shown(before)} in {early} to {shown(after)} in {late}: "
        f"a change of {shown(change)}{growth}.",
        f"Without the cells below, the change is {shown(rest)}."
        if picks
        else "No cell stands out from the noise. An 'fdr' of 1 lists the strongest anyway.",
    ]
    formats = dict.fromkeys(figures, pattern) | {"share": ".0%"} | significance.FORMATS
    found = Explanation(
        q, table, "\n".join([*lines, *survey.notes]), formats, [pick.cell for pick in picks]
    )
    found.before, found.after, found.rest, found.periods = before, after, rest, periods.texts
    return found


def _minus(left: Any, right: Any) -> Any:
    return None if left is None or right is None else left - right
