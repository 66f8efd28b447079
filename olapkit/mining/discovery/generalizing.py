"""Attribute-oriented induction (Han, Cai and Cercone, 1992): climb until few values are left."""

from __future__ import annotations

import math
from collections.abc import Iterator
from decimal import Decimal
from itertools import count, pairwise
from typing import NamedTuple

from olapkit.api import Query
from olapkit.layout.tables import quote
from olapkit.mining.discovery.cells import Axis, finest, grouped, own_axes
from olapkit.mining.reading import cube_of
from olapkit.planning.aggregates import is_numeric
from olapkit.planning.bound import is_integer
from olapkit.planning.request import Named


class Attribute(NamedTuple):
    """An attribute as it was asked for, and as far as it has been generalized."""

    original: Axis
    axis: Axis
    size: int


def default_attributes(q: Query) -> list[Axis]:
    """The query's levels, or each hierarchy's finest and the columns of tables without levels."""
    if own := finest(own_axes(q)):
        return own
    cube, names = cube_of(q), []
    keys = {name.lower() for role in cube.fact.roles.values() for name in role.via}
    for table in (*cube.fact.roles, cube.name):
        definition = cube.definition(table)
        if table in cube.many or cube.is_calendar(table):
            continue
        spared = keys | {name.lower() for name in definition.key}
        plain = [c.name for c in cube.stored(table).columns if c.name.lower() not in spared]
        listed = list(definition.levels) or (
            [] if table == cube.name and cube.fact.roles else plain
        )
        names += [f"{table}.{name}" for name in listed]
    axes = (Axis.of(q, name) for name in names)
    return finest([axis for axis in axes if not cube.lacks(axis.level.label)])


def generalize(q: Query, original: Axis, threshold: int) -> Attribute | None:
    """The first form of an attribute that has at most `threshold` values. None means removal."""
    for axis in _forms(q, original, threshold):
        table = axis.group(q).measures(_count="count(*)").limit(threshold + 2).to_arrow()
        size = table.num_rows - min(table[axis.name].null_count, 1)  # the unknown is no value
        if size <= threshold:
            return Attribute(original, axis, size)
    return None


def _forms(q: Query, axis: Axis, threshold: int) -> Iterator[Axis]:
    """The attribute, then its ancestors; for a date its months and years; for a number, ranges."""
    yield axis
    for level in reversed(axis.level.ancestors):
        yield Axis.of(q, level.name)
    if axis.level.ancestors:
        return
    cube, sql = cube_of(q), axis.sql[axis.name]
    kind, definition = cube.type_of(axis.level.label), cube.definition(axis.level.table)
    keys = {f"{quote(axis.level.table)}.{quote(name)}".lower() for name in definition.key}
    if kind.startswith(("DATE", "TIMESTAMP")):
        yield Axis.of(q, Named(axis.name, f"strftime({sql}, '%Y-%m')"))
        yield Axis.of(q, Named(axis.name, f"year({sql})"))
    elif is_numeric(kind) and axis.level.label.sql.lower() not in keys and not _is_id(axis):
        finite = f"FILTER (WHERE isfinite(CAST({sql} AS DOUBLE)))"
        ends = q.measures(_low=f"min({sql}) {finite}", _high=f"max({sql}) {finite}").to_arrow()
        low, high = (Decimal(str(column[0].as_py() or 0)) for column in ends.columns)
        if low < high and threshold > 1:
            yield Axis.of(q, Named(axis.name, _ranges(sql, low, high, threshold, is_integer(kind))))


def _is_id(axis: Axis) -> bool:
    return axis.level.label.sql.lower().rstrip('"').endswith(('"id', "_id", "_key"))


def _ranges(sql: str, low: Decimal, high: Decimal, most: int, is_whole: bool) -> str:
    """SQL for at most `most` ranges, whose width is 1, 2, 2.5 or 5 times a power of ten."""
    start = ((high - low) / most).adjusted()
    widths = (
        Decimal(digit).scaleb(power)
        for power in count(max(start, 0) if is_whole else start)
        for digit in ("1", "2", "2.5", "5")
    )
    fitting = (w for w in widths if math.floor(high / w) - math.floor(low / w) < most)
    width = next(w for w in fitting if not (is_whole and w % 1))
    edges = [step * width for step in range(math.floor(low / width), math.floor(high / width) + 2)]
    cases = (
        f"WHEN {sql} < {b:f} THEN '"
        + (f"{int(max(a, low))} to {int(min(b - 1, high))}'" if is_whole else f"[{a:f}, {b:f})'")
        for a, b in pairwise(edges)
    )
    return f"CASE {' '.join(cases)} END"


def shrink(
    q: Query, attributes: list[Attribute], most: int, *, last_first: bool
) -> list[Attribute]:
    """Generalize the attribute with the most values, or the last, until `most` tuples are left."""
    while attributes:
        tuples = grouped(q, [each.axis for each in attributes]).measures(_count="count(*)")
        if tuples.limit(most + 1).to_arrow().num_rows <= most:
            break
        at = max(reversed(range(len(attributes))), key=lambda at: attributes[at].size)
        at = len(attributes) - 1 if last_first else at
        higher = generalize(q, attributes[at].original, attributes[at].size - 1)
        attributes = [
            *attributes[:at],
            *([higher] if higher and higher.size > 1 else []),
            *attributes[at + 1 :],
        ]
    return attributes
