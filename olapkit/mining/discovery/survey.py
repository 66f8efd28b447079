"""Reads a measure over periods, for the cells of a query or for every cuboid of a search."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError
from olapkit.mining.arithmetic import quotient
from olapkit.mining.arrays import Codes, Floats, combine, floats, group, positions
from olapkit.mining.discovery import cells
from olapkit.mining.discovery.cells import Axis, Cell
from olapkit.mining.discovery.periods import Periods
from olapkit.mining.measures import COUNT, VALUE, Measure
from olapkit.mining.reading import cube_of, hides_cells

MOST_MEMBERS = 200
MOST_CUBOIDS = 2000
MOST_CELLS = 10_000_000
CELLS_PER_READ = 300_000
Cuboid = tuple[Axis, ...]


@dataclass(frozen=True)
class Slab:
    """A cuboid's series: a line for each of `members`, a column for each period.

    `values` is NaN where there is none; an amount is 0 without facts. `codes` number each line's
    member on each axis, and `parts` are those of the measure.
    """

    axes: Cuboid
    members: pa.Table
    codes: Sequence[Codes]
    values: Floats
    counts: Floats
    parts: Mapping[str, Floats]

    @property
    def counted(self) -> Slab:
        """The same cells, with their numbers of facts as the measure."""
        counts = np.where(np.isnan(self.values), np.nan, self.counts)
        return replace(self, values=counts, parts=dict.fromkeys(("x", "xx", "size"), self.counts))

    def during(self, periods: Sequence[int]) -> Slab:
        parts = {name: each[:, periods] for name, each in self.parts.items()}
        return replace(
            self, values=self.values[:, periods], counts=self.counts[:, periods], parts=parts
        )

    def cell(self, line: int) -> Cell:
        return {name: self.members[name][line].as_py() for name in cells.columns_of(self.axes)}


@dataclass
class Survey:
    """A measure over periods. `sizes` has the number of members of each level that is searched."""

    measure: Measure
    periods: Periods
    squares: bool = False
    sizes: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def own(self, q: Query) -> Slab:
        """The query's own cells. Those that it hides are missing, not zero."""
        time = self.periods.axis
        axes = [
            a
            for a in cells.finest(cells.own_axes(q))
            if a.name != time.name and not a.is_above(time)
        ]
        if time.name not in (each.name for each in q.shape.levels):
            q = time.pivot(q)
        return _Reading(self, self._ask(q), axes).slab(tuple(axes), hides_cells(q))

    def total(self, q: Query) -> Slab:
        return next(self.slabs(q, [()]))

    def cuboids(self, q: Query, depth: int, named: Sequence[Axis] = ()) -> list[Cuboid]:
        """Each combination of up to `depth` levels of different hierarchies, the simplest first."""
        levels = self._levels(q, named)
        found: list[Cuboid] = []
        for width in range(1, min(depth, len(levels)) + 1):
            if len(found) + math.comb(len(levels), width) > MOST_CUBOIDS:
                cause = f"{len(levels)} levels make over {MOST_CUBOIDS:,} cuboids to search."
                raise OlapError("too-large", cause, "lower 'depth', or name fewer 'levels'.")
            found += [c for c in combinations(levels, width) if len(cells.finest(c)) == width]
        return found

    def _levels(self, q: Query, named: Sequence[Axis]) -> list[Axis]:
        """Named levels and their ancestors, or else all with few members, that split the facts."""
        time, q = self.periods.axis, q.filter_only()
        above = [Axis.of(q, each.name) for axis in named for each in axis.level.ancestors]
        listed = {each.name: each for each in [*above, *named] or _default_axes(q)}
        found, large = list[Axis](), list[Axis]()
        for axis in sorted(listed.values(), key=lambda each: len(each.level.ancestors)):
            if (
                axis.name == time.name
                or axis.is_above(time)
                or any(a.is_above(axis) for a in large)
            ):
                continue
            try:
                asked = self.measure.asked(axis.group(q))
                asked.shape  # noqa: B018 (refuses a level that the measure's facts lack)
                counted = axis.group(q).measures(_count="count(*)")
                size = (counted if named else counted.limit(MOST_MEMBERS + 1)).to_arrow().num_rows
            except OlapError:
                if named:
                    raise
                continue
            self.sizes[axis.name] = size
            if size > MOST_MEMBERS and not named:
                large.append(axis)
            elif size > max([1, *(self.sizes[each.name] for each in found if each.is_above(axis))]):
                found.append(axis)
        if large:
            names = ", ".join(each.name for each in large)
            self.notes.append(f"Not searched, having over {MOST_MEMBERS} members: {names}.")
        return [each for each in listed.values() if each in found]

    def slabs(self, q: Query, cuboids: Sequence[Cuboid]) -> Iterator[Slab]:
        """Each cuboid under the query's filter. Cuboids share reads if the measure has parts."""
        q = self.periods.axis.group(q.filter_only())
        for axes, served in self._reads(q, cuboids):
            table = self._ask(cells.grouped(q, axes))
            reading = _Reading(self, table, axes)
            yield from map(reading.slab, served)

    def _reads(self, q: Query, cuboids: Sequence[Cuboid]) -> list[tuple[list[Axis], list[Cuboid]]]:
        reads: list[tuple[list[Axis], list[Cuboid]]] = []
        many = cube_of(q).many  # a fact has several members there, so even its parts do not add
        for cuboid in sorted(cuboids, key=self.cells, reverse=True):
            for axes, served in reads if self.measure.x else ():
                wider = [*axes, *(each for each in cuboid if each not in axes)]
                size = min(self.cells(wider), self.periods.counts.sum())
                if size <= max(CELLS_PER_READ, self.cells(axes)) and not any(
                    each.level.table in many for each in wider
                ):
                    axes[:] = wider
                    served.append(cuboid)
                    break
            else:
                reads.append((list(cuboid), [cuboid]))
        return reads

    def cells(self, axes: Sequence[Axis]) -> int:
        return len(self.periods) * math.prod(self.sizes[each.name] for each in cells.finest(axes))

    def _ask(self, q: Query) -> pa.Table:
        parts = self.measure.parts(squares=self.squares)
        return self.measure.asked(q, **{f"_{name}": sql for name, sql in parts.items()}).to_arrow()

    def exact(
        self, q: Query, axes: Cuboid, chosen: Sequence[Cell]
    ) -> tuple[list[Any], pa.DataType]:
        """The measure in some cells of a cuboid, from the cube, with its own type."""
        q = cells.grouped(q.filter_only(), axes)
        if 0 < len(chosen) <= 50:
            q = q.where(" OR ".join(f"({cells.condition(axes, cell)})" for cell in chosen))
        table, names = self.measure.asked(q).to_arrow(), cells.columns_of(axes)
        wanted = pa.Table.from_pylist([dict(cell) for cell in chosen], table.select(names).schema)
        places = positions(wanted, table, names)
        values = table[VALUE].take(pa.array(places, mask=places < 0))
        return (values.fill_null(0) if self.measure.is_amount else values).to_pylist(), values.type


class _Reading:
    """One query's cells, from which the slabs of its own and of coarser cuboids are made."""

    def __init__(self, survey: Survey, table: pa.Table, axes: Sequence[Axis]) -> None:
        self.measure, self.width, time = survey.measure, len(survey.periods), survey.periods.axis
        times = positions(table, survey.periods.members, time.columns)
        self.table, self.times = table.filter(times >= 0), times[times >= 0]
        self.codes = {axis.name: group(self.table, axis.columns)[0] for axis in axes}
        self.sums = {
            name: self._numbers(f"_{name}") for name in self.measure.parts(squares=survey.squares)
        }
        self.counts = self._numbers(COUNT)

    def _numbers(self, name: str) -> Floats:
        return np.nan_to_num(floats(self.table[name], name), posinf=0, neginf=0)

    def slab(self, axes: Cuboid, hides: bool = False) -> Slab:
        lines, firsts = combine([self.codes[each.name] for each in axes], len(self.times))
        shape = (len(firsts) if axes else 1, self.width)
        if shape[0] * shape[1] > MOST_CELLS:
            cause = f"{shape[0]:,} series of {shape[1]:,} periods are over {MOST_CELLS:,} cells."
            raise OlapError("too-large", cause, "use coarser levels, or a slice.")
        places = lines * self.width + self.times

        def added(values: Floats | None) -> Floats:
            return (
                np.bincount(places, values, shape[0] * shape[1])
                .reshape(shape)
                .astype(float, copy=False)
            )

        parts = {name: added(values) for name, values in self.sums.items()}
        if parts:
            values = quotient(parts["x"], parts["y"]) if "y" in parts else parts["x"].copy()
        else:
            values, own = np.full(shape, np.nan), floats(self.table[VALUE], self.measure.name)
            if len(np.unique(places)) < len(places):
                cause = f"'{self.measure.name}' cannot be added up over the query's other periods."
                raise OlapError("bad-query", cause, "leave out the levels below that of 'over'.")
            values.flat[places] = np.where(np.isfinite(own), own, np.nan)
            values = np.nan_to_num(values) if self.measure.is_amount else values
        if hides:
            values[added(None) == 0] = np.nan
        members = self.table.select(cells.columns_of(axes)).take(firsts)
        codes = [self.codes[each.name][firsts] for each in axes]
        return Slab(axes, members, codes, values, added(self.counts), parts)


def _default_axes(q: Query) -> list[Axis]:
    """The declared levels but for time and bridges, and the text columns of a table without any."""
    cube, names = cube_of(q), []
    keys = {via.lower() for role in cube.fact.roles.values() for via in role.via}
    for table in (*cube.fact.roles, cube.name):
        if table in cube.many or cube.is_calendar(table):
            continue
        columns = cube.stored(table).columns
        texts = [
            c.name
            for c in columns
            if c.type in ("VARCHAR", "BOOLEAN") and c.name.lower() not in keys
        ]
        names += [f"{table}.{name}" for name in list(cube.definition(table).levels) or texts]
    return [Axis.of(q, name) for name in names]
