"""Which columns a clustering goes by, and which rows it can use."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from olapkit.api import Query
from olapkit.mining.arrays import Flags, Floats
from olapkit.mining.reading import has_cells, level_of
from olapkit.mining.rows import Rows
from olapkit.planning.request import Named


def default_features(rows: Rows, taken: Iterable[str]) -> tuple[list[str], list[str]]:
    """The columns that describe rows, and those that are passed over as mere names."""
    others = {*rows.identifiers, *(rows.names[text] for text in taken)}
    names = [name for name in rows.table.column_names if name not in others]
    passed_over = [name for name in names if rows.is_name(name)]
    return [name for name in names if name not in passed_over], passed_over


def usable_rows(rows: Rows, features: Collection[str], values: Sequence[Floats]) -> Flags:
    """The rows that have some feature, less the cells of a dimension's unknown member.

    Such a cell adds up strangers, such as all walk-in customers, and would pull a centre away.
    """
    is_blank = np.ones(len(rows.table), bool)
    for column in values:
        if is_blank.any():
            is_blank &= np.isnan(column)
    for path in strangers(rows, features):
        is_blank |= np.all([rows.table[name].is_null() for name in path], axis=0).astype(bool)
    return ~is_blank


def strangers(rows: Rows, features: Collection[str]) -> list[list[str]]:
    """For each dimension that is no feature, the columns that are NULL in its unknown cell."""
    paths = defaultdict(list)
    for name in rows.identifiers if has_cells(rows.query) else ():
        if level := level_of(rows.query, name):
            paths[level.table].append(name)
    used = {rows.names.get(text, text) for text in features}
    return [path for path in paths.values() if used.isdisjoint(path)]


def definition(q: Query, text: str) -> str:
    """A feature as another query can be asked for it: a query's own measure with its formula."""
    for each in () if q.request.pivot else q.request.measures:
        if isinstance(each, Named) and each.name == text.strip() != each.sql:
            return f"{each.name} = {each.sql}"
    return text
