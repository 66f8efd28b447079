"""Cells as members of levels: telling them apart, naming them, and filtering by them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from olapkit.api import Query
from olapkit.layout.tables import quote
from olapkit.mining.columns import path_text
from olapkit.mining.portable import constant
from olapkit.mining.reading import cube_of
from olapkit.planning.bound import BoundLevel
from olapkit.planning.request import Grouping, Named

Cell: TypeAlias = Mapping[str, Any]
"""A member for each of some levels' columns. None is the unknown member."""


class Axis(NamedTuple):
    """A level to group by. `sql` has, for each column of a member's path, how to filter by it."""

    text: str
    level: BoundLevel
    sql: Mapping[str, str]

    @classmethod
    def of(cls, q: Query, grouping: Grouping) -> Axis:
        if isinstance(grouping, str) and ("=" in grouping or "(" in grouping):
            grouping = Named.parse(grouping)
        level = cube_of(q).level(grouping)
        if isinstance(grouping, Named):
            text = (
                grouping.sql
                if grouping.name == grouping.sql
                else f'"{grouping.name}" = {grouping.sql}'
            )
            return cls(text, level, {level.name: f"({grouping.sql})"})
        sql = {}
        for each in level.path:
            sql[each.name] = ".".join(map(quote, each.name.split(".", 1)))
            if each.key and each.key_name:
                sql[each.key_name] = f"({each.key.sql})"
        return cls(level.name, level, sql)

    @property
    def name(self) -> str:
        return self.level.name

    @property
    def columns(self) -> list[str]:
        return list(self.sql)

    def is_above(self, other: Axis) -> bool:
        return any(each.name == self.name for each in other.level.ancestors)

    def group(self, q: Query) -> Query:
        return q.by(self.text) if self.level.declared else q.by(**self._named())

    def pivot(self, q: Query) -> Query:
        return q.pivot(self.text) if self.level.declared else q.pivot(**self._named())

    def _named(self) -> dict[str, str]:
        return {self.name: self.sql[self.name]}


def own_axes(q: Query) -> list[Axis]:
    """The query's levels, rows before columns."""
    axes = (Axis.of(q, each) for each in (*q.request.by, *q.request.pivot))
    return list({each.name: each for each in axes}.values())


def finest(axes: Sequence[Axis]) -> list[Axis]:
    """Those of the axes that are no other's ancestor."""
    return [each for each in axes if not any(each.is_above(other) for other in axes)]


def columns_of(axes: Iterable[Axis]) -> list[str]:
    return list(dict.fromkeys(name for each in axes for name in each.columns))


def condition(axes: Iterable[Axis], cell: Cell) -> str:
    """SQL that holds for the cell's facts."""
    tests = (
        f"{sql} IS NULL" if cell[name] is None else f"{sql} = {constant(cell[name])}"
        for axis in axes
        for name, sql in axis.sql.items()
    )
    return " AND ".join(tests) or "true"


def grouped(q: Query, axes: Iterable[Axis]) -> Query:
    for axis in axes:
        q = axis.group(q)
    return q


def describe(axes: Iterable[Axis], cell: Cell) -> str:
    """Such as `product.category = Drink > Hot drinks > Coffee, store.region = West`."""
    named = (f"{axis.name} = {path_text(cell[name] for name in axis.columns)}" for axis in axes)
    return ", ".join(named) or "(all)"


def overlap(one: Cell, other: Cell) -> bool:
    """Whether two cells have a member in common, and differ in none."""
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[name] == other[name] for name in shared)
