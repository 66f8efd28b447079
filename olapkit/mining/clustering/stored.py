"""Rows that stay in the engine: their scales come from aggregates, and their points are SQL."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query, Result
from olapkit.errors import OlapError, Place
from olapkit.layout.tables import ROW
from olapkit.mining.clustering.distances import ANGLES
from olapkit.mining.clustering.inputs import strangers
from olapkit.mining.clustering.space import LARGEST, Feature, Space
from olapkit.mining.portable import constant, days, double, finite, total
from olapkit.mining.reading import first_row, has_cells, no_data, source
from olapkit.mining.results import Mined
from olapkit.mining.rows import Rows, choose_columns

MOST_COORDINATES = 1000
_HEAD = 1000


@dataclass(frozen=True)
class StoredRows(Rows):
    """`table` has the columns but no rows, which `shown` reads. `head` reads the first few.

    `unread` has the same rows in any order, as `c0`, `c1`, ... and an `id`.
    """

    shown: Result
    head: Result
    unread: Result

    @classmethod
    def read(cls, q: Query, asked: Sequence[str]) -> StoredRows:
        """A pivot is laid out in memory in any case, so it is handed to the engine."""
        select = q.warehouse.select
        shown: Result
        head: Result
        unread: Result
        if q.request.pivot:
            spread = Rows.read(q, asked)
            table, names, identifiers = spread.table, spread.names, spread.identifiers
            shown, head = Mined(q, table), Mined(q, table[:_HEAD])
            listed = [f"c{at}" for at in range(table.num_columns)]
            numbered = table.rename_columns(listed).append_column("id", [np.arange(len(table))])
            unread = select("SELECT * FROM t", t=numbered)
            return cls(q, table[:0], names, identifiers, shown, head, unread)
        sources, names, identifiers = choose_columns(q, asked)
        shown, columns = source(q, sources), {f"c{at}": s for at, s in enumerate(sources.values())}
        if has_cells(q):
            keys = ", ".join(f"c{list(sources).index(name)}" for name in identifiers)
            statement = f"SELECT *, row_number() OVER (ORDER BY {keys}) AS id FROM t"
            unread = select(statement, t=source(q, columns))
        else:
            unread = source(q, columns | {"id": ROW}, ordered=False)
        table = select("SELECT * FROM t LIMIT 0", t=shown).to_arrow()
        head = source(
            q.limit(_HEAD if q.request.limit is None else min(q.request.limit, _HEAD)), sources
        )
        return cls(q, table, names, identifiers, shown, head, unread)

    def sql(self, text: str) -> str:
        return f"c{self.table.column_names.index(self.names.get(text, text))}"

    def select(self, statement: str) -> Result:
        """A SELECT over the rows, which it calls `t`."""
        return self.query.warehouse.select(statement, t=self.unread)

    def variety(self, name: str) -> tuple[int, int]:
        distinct, rows = first_row(
            self.select(f"SELECT count(DISTINCT {self.sql(name)}), count(*) FROM t")
        )
        return distinct, rows


@dataclass(frozen=True)
class StoredPoints:
    """The usable rows, unread: `id`, `label`, the features `v0`, ... and the coordinates `x0`, ...

    Features are as `Feature.values` gives them, and coordinates as `Space.points` does.
    """

    space: Space
    table: Result
    width: int
    left_out: int

    @classmethod
    def fit(cls, rows: StoredRows, space: Space, labels: str | None) -> StoredPoints:
        """Scales and members are learned from the usable rows alone."""
        select, features = rows.query.warehouse.select, space.features
        rows.names.update({each.text: each.name for each in features})
        tests = [[f"{_raw(rows, each)} IS NOT NULL" for each in features]]
        paths = strangers(rows, [each.text for each in features])
        tests += [[f"{rows.sql(name)} IS NOT NULL" for name in path] for path in paths]
        usable = " AND ".join(f"({' OR '.join(each)})" for each in tests)
        kept, count = first_row(
            rows.select(f"SELECT count(CASE WHEN {usable} THEN 1 END), count(*) FROM t")
        )
        if not kept:
            raise no_data("No row has a feature to cluster by.") if count else no_data()
        usable = usable if kept < count else "true"
        features, values = zip(*(_value(rows, f, space, usable) for f in features), strict=True)
        listed = ", ".join(f"{sql} AS v{at}" for at, sql in enumerate(values))
        label = rows.sql(labels) if labels else "0"
        table = rows.select(f"SELECT id, {label} AS label, {listed} FROM t WHERE {usable}")
        space = replace(space, features=_scaled(table, features, space))
        coordinates = _coordinates(space)
        if len(coordinates) > MOST_COORDINATES:
            raise _too_wide()
        carried = ", ".join(["id", "label", *(f"v{at}" for at in range(len(features)))])
        for step in _steps(space, coordinates):
            table = select(f"SELECT {carried}, {', '.join(step)} FROM t", t=table)
        return cls(space, table, len(coordinates) + (space.distance in ANGLES), count - kept)

    @property
    def axes(self) -> list[str]:
        return [f"x{at}" for at in range(self.width)]

    def select(self, statement: str) -> Result:
        """A SELECT over the points, which it calls `t`."""
        return self.table.warehouse.select(statement, t=self.table)


def warped(feature: Feature, column: str) -> str:
    return f"sign({column}) * ln(1 + abs({column}))" if feature.is_logged else column


def quantiles(table: Result, column: str, shares: Sequence[float], by: str = "0") -> dict[int, Any]:
    """For each group, exact quantiles that interpolate as numpy's do. The engine sorts."""
    ranked = (
        "SELECT g, x, row_number() OVER (PARTITION BY g ORDER BY x) - 1 AS place, "
        "count(*) OVER (PARTITION BY g) - 1 AS last_place "
        f"FROM (SELECT {by} AS g, {column} AS x FROM t) AS known WHERE x IS NOT NULL"
    )
    weights = (f"greatest(0, 1 - abs(place - last_place * {double(each)}))" for each in shares)
    sums = ", ".join(f"sum(x * {each}) AS q{at}" for at, each in enumerate(weights))
    found = table.warehouse.select(f"SELECT g, {sums} FROM ({ranked}) AS r GROUP BY g", t=table)
    return {row.pop("g"): list(row.values()) for row in found.to_arrow().to_pylist()}


def _raw(rows: StoredRows, feature: Feature) -> str:
    """A feature's column, with NULL for all that counts as missing."""
    column, kind = rows.sql(feature.name), rows.table[feature.name].type
    if pa.types.is_floating(kind):
        return f"CASE WHEN {finite(column)} IS NOT NULL THEN {column} END"
    return column


def _value(rows: StoredRows, feature: Feature, space: Space, usable: str) -> tuple[Feature, str]:
    """The feature with its members, and its SQL."""
    raw, column = _raw(rows, feature), rows.sql(feature.name)
    feature = feature.logged(space.scale)
    if feature.kind == "number":
        return feature, finite(column)
    if feature.kind == "date":
        return feature, finite(days(column))
    if feature.kind == "flag" and not pa.types.is_boolean(rows.table[feature.name].type):
        feature.check(rows.table[feature.name].type)
        return feature, f"abs(sign({finite(column)}))"
    members = rows.select(
        f"SELECT DISTINCT {raw} AS member FROM t WHERE {usable} AND {raw} IS NOT NULL "
        f"LIMIT {MOST_COORDINATES + 1}"
    ).to_arrow()[0]
    if len(members) > MOST_COORDINATES:
        raise _too_wide()
    feature = feature.fitted(members, space.scale) if feature.kind == "category" else feature
    pairs = zip(members.to_pylist(), feature.values(members), strict=True)
    cases = " ".join(f"WHEN {constant(member)} THEN {place:.0f}" for member, place in pairs)
    return feature, f"CAST({f'CASE {column} {cases} END' if cases else 'NULL'} AS DOUBLE)"


def _scaled(table: Result, features: Sequence[Feature], space: Space) -> list[Feature]:
    """One pass, and for the scale `robust` a sort of each feature."""
    columns, aggregates = [warped(each, f"v{at}") for at, each in enumerate(features)], []
    for x in columns:
        small = f"CASE WHEN abs({x}) <= {double(LARGEST)} THEN {x} END"
        aggregates += [f"min({x})", f"max({x})", f"avg({small})", f"stddev_pop({small})"]
    found = first_row(table.warehouse.select(f"SELECT {', '.join(aggregates)} FROM t", t=table))

    def quartiles(column: str) -> Sequence[float]:
        return list(quantiles(table, column, [0.25, 0.5, 0.75])[0])

    return [
        each
        if each.kind == "category" or found[4 * at] is None
        else each.scaled(space.scale, found[4 * at : 4 * at + 4], partial(quartiles, columns[at]))
        for at, each in enumerate(features)
    ]


def _coordinates(space: Space) -> list[tuple[str, float]]:
    """Each one's SQL, and its feature's weight."""
    found = []
    for at, each in enumerate(space.features):
        if each.kind == "category":
            size, unknown = double(space.stretch(each) / math.sqrt(2)), len(each.members)
            tests = (f"coalesce(v{at}, {unknown}) = {place}" for place in range(unknown + 1))
            own = [f"CAST(CASE WHEN {test} THEN {size} ELSE 0 END AS DOUBLE)" for test in tests]
        else:
            filled = f"coalesce({warped(each, f'v{at}')}, {double(each.fill)})"
            unit, stretch = double(each.unit), double(space.stretch(each))
            own = [f"({filled} - {double(each.centre)}) / {unit} * {stretch}"]
        found += [(sql, each.weight) for sql in own]
    return found


def _steps(space: Space, coordinates: Sequence[tuple[str, float]]) -> list[list[str]]:
    """Select lists, each over the one before, that end in the coordinates."""

    def named(values: Sequence[str]) -> list[str]:
        return [f"{sql} AS x{at}" for at, sql in enumerate(values)]

    values, weights = zip(*coordinates, strict=True)
    steps, axes = [named(values)], [f"x{at}" for at in range(len(values))]
    if space.distance == "correlation":
        pairs = list(zip(axes, weights, strict=True))
        mean = total([f"({x} - x0) * {double(w / sum(weights))}" for x, w in pairs])
        steps.append([*axes, f"{mean} AS mean"])
        steps.append(named([f"({x} - x0 - mean) * {double(w**0.5)}" for x, w in pairs]))
    if space.distance in ANGLES:
        steps.append([*axes, f"sqrt({total([f'{x} * {x}' for x in axes])}) AS norm"])
        cut = [f"coalesce({x} / nullif(norm, 0), 0)" for x in axes]
        steps.append(named([*cut, "1 - sign(norm)"]))
    return steps


def _too_wide() -> OlapError:
    cause = f"sql-kmeans takes at most {MOST_COORDINATES:,} numbers and members of categories."
    fix = "leave out categories with many members, or use kmeans."
    return OlapError("too-large", cause, fix, Place("features"))
