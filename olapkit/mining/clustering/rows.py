"""The rows to cluster, and the level that their clusters become."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.mining.arrays import Flags, Floats
from olapkit.mining.columns import find_column, kind_of, texts
from olapkit.mining.keys import is_id, seldom_repeats
from olapkit.mining.levels import Electorate
from olapkit.mining.preparation.rows import choose_columns, read_rows
from olapkit.mining.reading import cube_of, has_cells, level_of, read
from olapkit.planning.request import Named

_MOST_MEMBERS, _FEW = 100, 3


@dataclass(frozen=True)
class Rows:
    """A query's own columns and those that were asked for. `names` finds the latter."""

    query: Query
    table: pa.Table
    names: dict[str, str]
    identifiers: list[str]

    @classmethod
    def read(cls, q: Query, asked: Sequence[str]) -> Rows:
        """A pivot gives a row for each line, and a column for each of its members."""
        if q.request.pivot:
            table, _, identifiers = read_rows(q, wide=True)
            levels = {text: level_of(q, text) for text in asked}
            found = {t: level.name if level else t for t, level in levels.items()}
            return cls(q, table, {t: find_column(table, n) for t, n in found.items()}, identifiers)
        sources, names, identifiers = choose_columns(q, asked)
        return cls(q, read(q, sources).combine_chunks(), names, identifiers)

    def column(self, text: str) -> Any:
        return self.table[self.names.get(text, text)]

    def default_features(self, taken: Iterable[str]) -> tuple[list[str], list[str]]:
        """The columns that describe rows, and those that are passed over as mere names."""
        others = {*self.identifiers, *(self.names[text] for text in taken)}
        names = [name for name in self.table.column_names if name not in others]
        passed_over = [name for name in names if self._is_name(name)]
        return [name for name in names if name not in passed_over], passed_over

    def _is_name(self, name: str) -> bool:
        column = self.table[name]
        if pa.types.is_nested(column.type):
            return True
        if kind_of(column.type, name) != "category":
            return not has_cells(self.query) and is_id(name, column.type)
        return seldom_repeats(*self.variety(name), few=_FEW, most=_MOST_MEMBERS)

    def variety(self, name: str) -> tuple[int, int]:
        """The number of a column's distinct values, and of its rows."""
        return pc.count_distinct(texts(self.table[name])).as_py(), len(self.table)

    def usable(self, features: Collection[str], values: Sequence[Floats]) -> Flags:
        """The rows that have some feature, less the cells of a dimension's unknown member.

        Such a cell adds up strangers, such as all walk-in customers, and would pull a centre away.
        """
        is_blank = np.ones(len(self.table), bool)
        for column in values:
            if is_blank.any():
                is_blank &= np.isnan(column)
        for path in self.strangers(features):
            is_blank |= np.all([self.table[name].is_null() for name in path], axis=0).astype(bool)
        return ~is_blank

    def strangers(self, features: Collection[str]) -> list[list[str]]:
        """For each dimension that is no feature, the columns that are NULL in its unknown cell."""
        paths = defaultdict(list)
        for name in self.identifiers if has_cells(self.query) else ():
            if level := level_of(self.query, name):
                paths[level.table].append(name)
        used = {self.names.get(text, text) for text in features}
        return [path for path in paths.values() if used.isdisjoint(path)]

    def titles(self, kept: Flags) -> list[str]:
        """A name for each kept row: its levels or key, a column of names, or else its number."""
        q = self.query
        keys = self.identifiers if has_cells(q) else list(cube_of(q).fact.key)
        keys = keys or [name for name in self.table.column_names if self._is_name(name)][:1]
        if not keys:
            return [str(at + 1) for at in np.flatnonzero(kept)]
        columns = (self.table[find_column(self.table, n)].filter(kept).to_pylist() for n in keys)
        return [", ".join(map(str, row)) for row in zip(*columns, strict=True)]

    def beside(self, outcome: dict[str, Any], kept: Flags) -> pa.Table:
        """The rows with more columns, which are NULL in the rows that were not kept."""
        places = None if kept.all() else pa.array(np.cumsum(kept) - 1, mask=~kept)
        added = [
            pa.array(v) if places is None else pa.array(v).take(places) for v in outcome.values()
        ]
        own = [f"{n} (input)" if n.lower() in outcome else n for n in self.table.column_names]
        return pa.table([*self.table.columns, *added], names=[*own, *outcome])

    def save_level(self, name: str, owners: Sequence[str], clusters: Any, replace: bool) -> str:
        """Give each member the commonest cluster of its rows. Returns the level's full name."""
        is_pivot = bool(self.query.request.pivot)
        members = Electorate(self.query, owners, by_path=is_pivot)
        voters = [self.column(text) for text in (members.path if is_pivot else owners)]
        return members.save(name, voters, clusters, replace)


def definition(q: Query, text: str) -> str:
    """A feature as another query can be asked for it: a query's own measure with its formula."""
    for each in () if q.request.pivot else q.request.measures:
        if isinstance(each, Named) and each.name == text.strip() != each.sql:
            return f"{each.name} = {each.sql}"
    return text
