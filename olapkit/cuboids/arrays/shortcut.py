"""Answers navigation, the commonest request, without making a plan.

A request of plain measures, levels, slices and dices is one scan. Each measure is planned once,
alone, and each level is routed once; a request then only puts those pieces together.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa

from olapkit.cuboids.arrays import molap
from olapkit.cuboids.arrays.formulas import evaluate
from olapkit.cuboids.arrays.members import Groups, Members
from olapkit.cuboids.reduced import NeedsSql, Vector
from olapkit.cuboids.sources import CuboidTable
from olapkit.planning.bound import BoundLevel, Expression
from olapkit.planning.measures import bind_measure, declared_measure
from olapkit.planning.names import Cube
from olapkit.planning.plan import Ref, Scan, Value, headings
from olapkit.planning.planner import plan
from olapkit.planning.request import Named, Request
from olapkit.planning.terms import Aggregate, Formula, is_volatile, type_of, walk

_OTHER_OPTIONS = slice(Request._fields.index("where"), None)
_NONE_GIVEN = Request("")[_OTHER_OPTIONS]
_MOST_REMEMBERED = 2000


class _Measure(NamedTuple):
    """`sources` has a bit for each cuboid that stores all its `parts`, from the cheapest."""

    parts: tuple[str, ...]
    value: Value
    type: str
    sources: int


class _Columns:
    """Columns to group or filter by, with a bit in `sources` for each cuboid that has them."""

    def __init__(
        self, members: Members, cuboids: Sequence[CuboidTable], columns: tuple[Expression, ...]
    ) -> None:
        needs = frozenset().union(*(each.needs for each in columns))
        axes = (at for at, axis in enumerate(members.store.axes) if needs.issubset(axis.fields))
        self._members, self._columns = members, columns
        self._groups: dict[int, Groups | None] = dict.fromkeys(axes)
        self.sources = _bits(not self._groups.keys().isdisjoint(c.cuboid.axes) for c in cuboids)

    def groups(self, axes: Sequence[int]) -> Groups:
        for axis in axes:
            if axis in self._groups:
                break
        groups = self._groups[axis]
        if groups is None:
            groups = self._groups[axis] = self._members.groups(axis, self._columns)
        return groups


class _Level(NamedTuple):
    """`headings` names the result's columns among those of the level's path."""

    name: str
    path: _Columns
    label: _Columns
    headings: tuple[tuple[str, int], ...]


def _bits(flags: Iterable[bool]) -> int:
    return sum(flag << at for at, flag in enumerate(flags))


class Shortcut:
    """Serves one cube from its `cuboids`, cheapest first, whose arrays `hold` gives."""

    def __init__(
        self,
        cube: Cube,
        members: Members,
        cuboids: Sequence[CuboidTable],
        hold: Callable[[CuboidTable], molap.Cells],
    ) -> None:
        self.cube, self._members, self._cuboids, self._hold = cube, members, cuboids, hold
        self._measures: dict[Named, _Measure] = {}
        self._levels: dict[str | Named, _Level] = {}

    def answer(self, request: Request) -> tuple[pa.Table, list[str], bool]:
        """The answer, the levels that it used, and whether it counted distinct values."""
        if request.pivot or not request.measures or request[_OTHER_OPTIONS] != _NONE_GIVEN:
            raise NeedsSql
        able, used, parts = -1, [], dict[str, None]()
        for each in request.measures:
            measure = self._measures.get(each) or self._measure(each)
            able &= measure.sources
            for part in measure.parts:
                parts[part] = None
        for name in request.by:
            used.append(self._levels.get(name) or self._level(name))
            able &= used[-1].path.sources
        for name, _ in request.selections:
            used.append(self._levels.get(name) or self._level(name))
            able &= used[-1].label.sources
        if not able:
            raise NeedsSql
        source = self._cuboids[(able & -able).bit_length() - 1]
        names: dict[str, int] = {}
        axes, groupings, wanted, filters = source.cuboid.axes, [], [], []
        for level in used[: len(request.by)]:
            groupings.append(level.path.groups(axes))
            wanted.append([names.setdefault(n, at) for n, at in level.headings if n not in names])
        for level, (_, members) in zip(used[len(request.by) :], request.selections, strict=True):
            groups = level.label.groups(axes)
            flags = groups.flags(zip(members, strict=True))
            if flags is None:
                raise NeedsSql
            filters.append((groups.axis, groups.numbers, flags))
        cells = self._hold(source)
        if not parts.keys() <= cells.columns.keys():
            raise NeedsSql
        found = molap.reduce(cells, molap.Slice(groupings, filters), list(parts), wanted)
        values, columns = dict(zip(parts, found.values, strict=True)), found.keys
        for each in request.measures:
            measure = self._measures[each]
            columns.append(
                _finish(measure.value, measure.parts, values, found.length).to_arrow(measure.type)
            )
            names[each.name] = 0
        if len({name.lower() for name in names}) < len(columns):
            raise NeedsSql
        distinct = source.cuboid.has_bitmaps and any(key in source.store.bitmaps for key in parts)
        return pa.Table.from_arrays(columns, list(names)), [each.name for each in used], distinct

    def _measure(self, named: Named) -> _Measure:
        cube = self.cube
        term = bind_measure(cube, named.sql)
        is_plain = not is_volatile(term) and all(
            each.fact == cube.name if isinstance(each, Aggregate) else isinstance(each, Formula)
            for each in walk(term)
        )
        # A new measure under an old name changes what later ones mean.
        hides = named.name != named.sql and (
            named.name.lower() == "count" or declared_measure(cube, named.name)
        )
        cells = (
            plan(cube.model, Request(cube.name, (named,))).layers[0].cells
            if is_plain and not hides
            else None
        )
        scan = cells.inputs[0].node if cells else None
        if cells is None or not isinstance(scan, Scan):
            measure = _Measure((), Ref(0, 0), "", 0)
        else:
            stored = (all(c.form_of(p) == "stored" for p in scan.parts) for c in self._cuboids)
            measure = _Measure(
                tuple(p.key for p in scan.parts), cells.values[0], type_of(term), _bits(stored)
            )
        if len(self._measures) < _MOST_REMEMBERED:
            self._measures[named] = measure
            return measure
        raise NeedsSql

    def _level(self, name: str | Named) -> _Level:
        if isinstance(name, Named):
            raise NeedsSql
        level: BoundLevel = self.cube.level(name)
        path = tuple(column for each in level.path for column in each.columns)
        whole, label = (
            _Columns(self._members, self._cuboids, each) for each in (path, (level.label,))
        )
        self._levels[name] = _Level(level.name, whole, label, tuple(headings(level.path)))
        return self._levels[name]


def _finish(value: Value, parts: Sequence[str], values: dict[str, Vector], length: int) -> Vector:
    if type(value) is Ref:
        return values[parts[value.column]]
    assert isinstance(value, Formula)
    return evaluate(
        value.template, [_finish(each, parts, values, length) for each in value.operands], length
    )
