"""Cells as members of levels: telling them apart, naming them, and filtering by them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from olapkit.api import Query
from olapkit.layout.tables import quote
from olapkit.mining.arrays import Codes, encode
from olapkit.mining.reading import cube_of
from olapkit.output.grid import show
from olapkit.planning.bound import BoundLevel, literal
from olapkit.planning.request import Grouping, Named
from olapkit.schema.expressions import to_sql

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


def constant(value: Any) -> str:
    return to_sql(literal(value))


def grouped(q: Query, axes: Iterable[Axis]) -> Query:
    for axis in axes:
        q = axis.group(q)
    return q


def describe(axes: Iterable[Axis], cell: Cell) -> str:
    """Such as `product.category = Drink > Hot drinks > Coffee, store.region = West`."""
    named = (f"{axis.name} = {path_text(cell[name] for name in axis.columns)}" for axis in axes)
    return ", ".join(named) or "(all)"


def path_text(members: Iterable[Any]) -> str:
    return " > ".join("(unknown)" if each is None else show(each) for each in members)


def member_texts(table: pa.Table, names: Sequence[str]) -> list[str]:
    rows = zip(*(table[name].to_pylist() for name in names), strict=True)
    return [path_text(row) for row in rows] if names else ["(all)"] * table.num_rows


def overlap(one: Cell, other: Cell) -> bool:
    """Whether two cells have a member in common, and differ in none."""
    shared = one.keys() & other.keys()
    return bool(shared) and all(one[name] == other[name] for name in shared)


def group(table: pa.Table, names: Sequence[str]) -> tuple[Codes, Codes]:
    """Each row's group by the named columns, and each group's first row. NULL meets NULL."""
    return combine([encode(table[name]).codes + 1 for name in names], table.num_rows)


def combine(columns: Iterable[NDArray[np.integer[Any]]], size: int) -> tuple[Codes, Codes]:
    """Groups of equal codes, numbered in the order in which they first occur."""
    codes, span = np.zeros(size, np.int64), 1
    for column in columns:
        width = int(column.max(initial=0)) + 1
        codes, span = codes * width + column, span * width
        if span > 4 * size + 1024:
            distinct, codes = np.unique(codes, return_inverse=True)
            span = len(distinct)
    firsts = np.full(span, size)
    np.minimum.at(firsts, codes, np.arange(size))
    firsts = np.sort(firsts[firsts < size])
    numbers = np.zeros(span, np.int64)
    numbers[codes[firsts]] = np.arange(len(firsts))
    return numbers[codes], firsts


def positions(table: pa.Table, among: pa.Table, names: Sequence[str]) -> Codes:
    """Where each row of `table` is among some distinct rows, or -1."""
    both = pa.concat_tables(
        [among.select(names), table.select(names)], promote_options="permissive"
    )
    found = group(both, names)[0][among.num_rows :]
    return np.where(found < among.num_rows, found, -1)
