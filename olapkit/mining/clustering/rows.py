"""The rows to cluster, and the level that their clusters become."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining.clustering.space import kind_of
from olapkit.mining.preparation.columns import Flags, Floats, texts
from olapkit.mining.preparation.rows import choose_columns, read_rows
from olapkit.mining.preparation.steps import find_column
from olapkit.mining.reading import cube_of, has_cells, level_of, no_data, read
from olapkit.planning.request import Named

_MOST_MEMBERS, _FEW = 100, 3
_KEY_NAME = re.compile(r"(?i:(^|[ ._])id$)|[a-z]I[dD]$")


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
        return cls(q, read(q, sources), names, identifiers)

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
            return not has_cells(self.query) and bool(_KEY_NAME.search(name))
        most = min(_MOST_MEMBERS, max(len(column) // 2, min(len(column) - 1, _FEW)))
        return bool(pc.count_distinct(texts(column)).as_py() > most)

    def usable(self, features: Collection[str], values: Sequence[Floats]) -> Flags:
        """The rows that have some feature, less the cells of a dimension's unknown member.

        Such a cell adds up strangers, such as all walk-in customers, and would pull a centre away.
        """
        is_blank = np.ones(len(self.table), bool)
        for column in values:
            if is_blank.any():
                is_blank &= np.isnan(column)
        paths = defaultdict(list)
        for name in self.identifiers if has_cells(self.query) else ():
            if level := level_of(self.query, name):
                paths[level.table].append(name)
        used = {self.names.get(text, text) for text in features}
        for path in paths.values():
            if used.isdisjoint(path):
                is_blank |= np.all([self.table[name].is_null() for name in path], axis=0)
        return ~is_blank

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
        q, keys = self.query, [f"k{at}" for at in range(len(owners))]
        listed = q.filter_only().by(*owners).measures(facts="count(*)")
        path = [level.name for level in listed.shape.levels]
        members = listed.to_arrow().select(path)
        if q.request.pivot:
            keys = [f"k{at}" for at in range(len(path))]
            mine, theirs = self.table.select(path).columns, members.columns
        else:  # where two members share a label, both sides spell out the path
            mine = [self.column(text) for text in owners]
            theirs = read(listed, dict(zip(keys, owners, strict=True))).columns
        same = " AND ".join(f"r.{key} IS NOT DISTINCT FROM m.{key}" for key in keys)
        votes = q.warehouse.select(
            "SELECT place, first(c ORDER BY n DESC, c) AS c FROM (SELECT place, c, count(*) AS n "
            f"FROM r JOIN m ON {same} WHERE c IS NOT NULL GROUP BY place, c) GROUP BY place",
            r=pa.table([*mine, clusters], names=[*keys, "c"]),
            m=pa.table([*theirs, np.arange(len(members))], names=[*keys, "place"]),
        ).to_arrow()
        if not len(votes):
            raise no_data("No member has a cluster to save.")
        pairs = members.take(votes["place"]).append_column("_cluster", votes["c"])
        return q.warehouse.save_level(name, path, pairs, replace=replace)


def owners_of(q: Query, save_level: str | None, of: Sequence[str]) -> list[str]:
    """The levels whose members get the new level: the first dimension's, or the fact's key."""
    if of or not save_level:
        return list(of)
    levels = [found for each in q.shape.rows if (found := level_of(q, each.name))]
    own = [each.name for each in levels if each.table == levels[0].table]
    if not (owners := own if has_cells(q) else list(cube_of(q).fact.key)):
        cause = "These rows have no key, so a level cannot tell which cluster is whose."
        raise OlapError("bad-value", cause, "name a level or column as 'of'.", Place("save_level"))
    return owners


def definition(q: Query, text: str) -> str:
    """A feature as another query can be asked for it: a query's own measure with its formula."""
    for each in () if q.request.pivot else q.request.measures:
        if isinstance(each, Named) and each.name == text.strip() != each.sql:
            return f"{each.name} = {each.sql}"
    return text
