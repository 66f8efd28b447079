"""The steps of calculations over time: from a cell's days to the days that it reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

from olapkit.errors import OlapError
from olapkit.planning.context import Key
from olapkit.planning.names import Cube
from olapkit.planning.periods import Days, Periods, between, first_day, last_day
from olapkit.planning.terms import Step
from olapkit.planning.timeline import Timeline
from olapkit.schema.calendars import UNITS

_TO_DATE = {"ytd": "year", "qtd": "quarter", "mtd": "month"}
READ_OUTSIDE = (*_TO_DATE, "previous", "rolling", "cumulative")


_DAYS_OF_A_PERIOD = 20
"""A level whose members last this long on average is a period, not a property of days."""


def refusal(cause: str, fix: str) -> OlapError:
    return OlapError("bad-calculation", cause, fix)


class Frame(NamedTuple):
    """How a query uses one calendar role.

    The filter has `allowed` some days, and cells are made of those that are `kept`, which stop with
    the facts if it has no end. `grouped` and `filtered` name the levels that are units of time,
    coarse to fine. The filter is `by_attribute` if it also picks days by, say, the weekday.
    """

    timeline: Timeline
    allowed: Days
    kept: Days
    grouped: tuple[str, ...]
    filtered: tuple[str, ...]
    is_filtered: bool
    by_attribute: bool


class Stepper:
    """Takes the cells of one scan of `cube` through its steps."""

    def __init__(self, frame: Frame, cube: Cube) -> None:
        self.frame, self.timeline, self.cube = frame, frame.timeline, cube
        self.notes: list[str] = []
        self.level: str | None = None
        self.repeats = self._moved = False
        for coarse, fine in pairwise(frame.grouped):
            self._require_nesting(fine, coarse)
        self.levels = self._levels()

    def _levels(self) -> dict[str, str]:
        """Which level each unit means in this query: fiscal under a fiscal level, and so on."""
        frame, units = self.frame, self.timeline.units
        if not self.timeline.dimension.is_generated:
            return {unit: name for name, unit in units.items()}
        levels = {unit: unit for unit in UNITS}
        civil = {"year", "quarter"}.intersection(frame.grouped)
        used = frame.grouped if civil else (*frame.grouped, *frame.filtered)
        if any(name.startswith("fiscal") for name in used):
            levels |= {unit: name for name, unit in units.items() if name.startswith("fiscal")}
        if (frame.grouped or frame.filtered)[-1:] == ("week",):
            levels |= {"year": "week_year", "week": "week"}
        return levels

    def divide(self, keys: Sequence[Key]) -> list[Key]:
        """Take note of new keys, and return those that say which period a cell is.

        The others, such as the weekday in a query by month, stay properties of the facts.
        """
        timeline = self.timeline
        values = {key.value for key in keys}
        names = [name for name in timeline.units if timeline.label(name) in values]
        cyclic = timeline.dimension.is_generated and timeline.label("month_name") in values
        if cyclic and not {"month", "week", "day"}.intersection(names):
            names.append("month")
        self.level = names[-1] if names else self.level
        chosen = []
        for key in keys:
            own = Periods(timeline.column(key.value.sql))
            if names and timeline.periods(names[-1]).nests_in(own):
                chosen.append(key)
            elif key.level and len(own.labels) * _DAYS_OF_A_PERIOD < len(timeline.days):
                cause = f"'{key.level.name}' is a period that calculations do not know."
                raise refusal(cause, "group by one of the calendar's own periods inside it too.")
        return chosen

    def apply(self, step: Step, cells: list[tuple[Any, Days]]) -> list[tuple[Any, Days]]:
        """The cells with the days that `step` leads to, without those that are left with none."""
        if self.level and not self.repeats:
            cut = self.timeline.periods(self.level)
            self.repeats = any(cut.spanned(days) > 1 for _, days in cells) and not self._moved
        move = self._move(step, cells)
        self._moved = True
        return [(values, moved) for values, days in cells if (moved := move(days))]

    def _move(self, step: Step, cells: list[tuple[Any, Days]]) -> Callable[[Days], Days]:
        name = step.name
        if name in ("closing", "opening"):
            return self._edge(step)
        if name == "whole":
            return self._whole(step)
        if self.repeats and (name, step.unit) != ("previous", "year"):
            cause = f"'{name}' needs one period for each cell, but these members recur every year."
            raise refusal(cause, "group by the year too, or slice on one.")
        if name in _TO_DATE:
            cut = self._periods(_TO_DATE[name], name)
            return lambda days: between(cut.starts[cut.at(last_day(days))], days.bit_length())
        if name in ("running", "cumulative"):
            allowed = self.frame.kept if name == "running" else self.timeline.all
            return lambda days: allowed & between(0, days.bit_length())
        has_periods = self.level or self.frame.grouped or self.frame.is_filtered
        if not has_periods and (name == "previous" or step.unit is None):
            cause = f"'{name}' needs periods, but the query has no level or filter on time."
            raise refusal(cause, f"group or slice by a level of '{self.timeline.role}'.")
        if name == "rolling":
            return self._on_each_stretch(partial(self._rolling, step))
        self._note_unfinished(cells)
        return self._on_each_stretch(partial(self._previous, step))

    def _on_each_stretch(self, move: Callable[[Days], Days]) -> Callable[[Days], Days]:
        """A calendar skips the centuries before a placeholder date, and no count crosses them."""
        stretches = self.timeline.stretches
        return lambda days: sum(move(days & each) & each for each in stretches if days & each)

    def _periods(self, unit: str, calculation: str) -> Periods:
        """The periods of a unit, which must not cut across the query's."""
        if unit not in self.levels:
            cause = f"'{calculation}' needs the {unit}, which '{self.timeline.role}' does not name."
            raise refusal(cause, f"add '{unit}: LEVEL' to its 'calendar'.")
        name = self.levels[unit]
        if own := self.level or (self.frame.grouped[-1] if self.frame.grouped else None):
            finer = UNITS.index(self.timeline.units[own]) >= UNITS.index(unit)
            self._require_nesting(*((own, name) if finer else (name, own)))
        return self.timeline.periods(name)

    def _require_nesting(self, fine: str, coarse: str) -> None:
        timeline = self.timeline
        nests = self.cube.model.remember(
            ("nests", timeline, fine, coarse),
            lambda: timeline.periods(fine).nests_in(timeline.periods(coarse)),
        )
        if not nests:
            cause = (
                f"A {fine} can lie in more than one {coarse}, so this calculation has no meaning."
            )
            raise refusal(cause, "use levels and units of one hierarchy of the calendar.")

    def _stride(self, step: Step, days: Days) -> tuple[Periods, int]:
        """The periods that a step counts in, and how many of them make one of its own."""
        if step.unit:
            return self._periods(step.unit, step.name), 1
        if self.level:
            return self.timeline.periods(self.level), 1
        # The cell is the filter's span: so many of the query's periods, or of the largest that fit.
        cuts = (self.timeline.periods(name) for name in self.levels.values())
        if self.frame.grouped:
            cut = self.timeline.periods(self.frame.grouped[-1])
        else:
            cut = next(each for each in cuts if each.widen(days) == days)
        return cut, cut.spanned(days)

    def _rolling(self, step: Step, days: Days) -> Days:
        cut, length = self._stride(step, days)
        first = max(cut.at(last_day(days)) + 1 - step.periods * length, 0)
        return between(cut.starts[first], days.bit_length())

    def _previous(self, step: Step, days: Days) -> Days:
        cut, length = self._stride(step, days)
        finest = [
            self.timeline.periods(self.levels[u]) for u in ("week", "day") if u in self.levels
        ]
        by_weeks = self.levels.get("year") == "week_year"
        if self.frame.by_attribute and not by_weeks and cut not in finest:
            cause = "'previous' moves days by their date, but the filter picks them by a property."
            fix = "put that condition in the measure, as in previous(m filter (where ...))."
            raise refusal(cause, fix)
        inner = self.levels.get("week" if by_weeks else "month")
        parts = self.timeline.periods(inner) if inner and cut not in finest else None
        around = days if self.level == self.levels["day"] else days | self.frame.allowed
        return cut.shift(days, step.periods * length, None if parts is cut else parts, around)

    def _edge(self, step: Step) -> Callable[[Days], Days]:
        facts = self.timeline.fact_days(self.cube)
        grain = self.cube.roles[self.timeline.role].level
        own = self.timeline.periods(grain or self.levels["day"])
        cut = self._periods(step.unit, step.name) if step.unit else own
        edge = last_day if step.name == "closing" else first_day
        return lambda days: days & facts and days & cut.days(cut.at(edge(days & facts)))

    def _whole(self, step: Step) -> Callable[[Days], Days]:
        """Widen days to their parent period, `step.unit`, under the filter if they are in it."""
        kept = self.frame.kept

        def widen(days: Days) -> Days:
            whole = self.timeline.periods(step.unit).widen(days) if step.unit else kept | days
            return whole if days & ~kept else whole & kept

        return widen

    def _note_unfinished(self, cells: list[tuple[Any, Days]]) -> None:
        last = last_day(self.timeline.fact_days(self.cube))
        if last >= 0 and any(days >> last & 1 and days >> last > 1 for _, days in cells):
            self.notes.append(
                f"The facts of '{self.cube.name}' end on {self.timeline.days[last]}, "
                "inside a period that is compared with a whole one."
            )
