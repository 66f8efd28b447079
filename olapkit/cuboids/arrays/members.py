"""The members of a store's axes in memory: how they group, and which pass a filter."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import date
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from sqlglot import exp

from olapkit.cuboids import coding
from olapkit.cuboids.reduced import Array, as_indices
from olapkit.cuboids.store import Store
from olapkit.layout.tables import column
from olapkit.planning.bound import Condition, Cut, Expression
from olapkit.planning.names import Model
from olapkit.schema.expressions import to_sql
from olapkit.storage.database import Snapshot

# Python's equality is SQL's for these. The engine is asked about any other.
_PLAIN = {"string": str, "int64": int, "int32": int, "date32[day]": date, "bool": bool}


class Groups(NamedTuple):
    """Each member's group, numbered in sorted order, and the `keys` of the `size` groups."""

    numbers: Array
    keys: list[pa.Array]
    size: int


class Members:
    def __init__(self, snapshot: Snapshot, model: Model, store: Store) -> None:
        self._snapshot, self._remember, self.store = snapshot, model.remember, store

    def groups(self, axis: int, values: tuple[Expression, ...]) -> Groups:
        return self._remember(("groups", self, axis, values), lambda: self._groups(axis, values))

    def kept(self, axis: int, condition: Condition) -> Array:
        """Whether each member meets a condition."""
        if isinstance(condition, Cut):
            index, kinds = self._index(axis, condition.columns)
            members = condition.members
            pairs = (pair for member in members for pair in zip(member, kinds, strict=True))
            if index and all(value is None or type(value) is kind for value, kind in pairs):
                groups = self.groups(axis, condition.columns)
                chosen = np.zeros(groups.size, bool)
                chosen[[index[each] for each in members if each in index]] = True
                return chosen[groups.numbers]
        test = f"coalesce({self._sql(condition)}, false)"
        return np.asarray(self._select(axis, [test]).column(0))

    def _index(
        self, axis: int, values: tuple[Expression, ...]
    ) -> tuple[dict[Any, int], list[type | None]]:
        def make() -> tuple[dict[Any, int], list[type | None]]:
            keys = self.groups(axis, values).keys
            kinds = [_PLAIN.get(str(each.type)) for each in keys]
            columns = [each.to_pylist() for each in keys] if all(kinds) else []
            return {member: at for at, member in enumerate(zip(*columns, strict=True))}, kinds

        return self._remember(("index", self, axis, values), make)

    def _groups(self, axis: int, values: Sequence[Expression]) -> Groups:
        listed = [self._sql(each) for each in values]
        order = ", ".join(f"{each} NULLS LAST" for each in listed)
        number, *keys = self._select(
            axis, [f"dense_rank() OVER (ORDER BY {order}) - 1", *listed]
        ).columns
        numbers = np.asarray(number).astype(np.int32)
        first = np.unique(numbers, return_index=True)[1]
        return Groups(
            numbers, [each.combine_chunks().take(as_indices(first)) for each in keys], len(first)
        )

    def _sql(self, value: Condition) -> str:
        return to_sql(
            exp.Paren(this=value.tree(lambda field: column(self.store.fields[field.sql])))
        )

    def _select(self, axis: int, columns: Sequence[str]) -> pa.Table:
        listed = ", ".join(f"{sql} AS c{at}" for at, sql in enumerate(columns))
        members = to_sql(coding.members(self.store, axis, "members"))
        return self._snapshot.connection.sql(
            f"SELECT {listed} FROM {members} ORDER BY code"
        ).to_arrow_table()
