"""Baskets that stay in the engine, which counts Apriori's candidates by joins."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query, Result
from olapkit.kernels.native import Words
from olapkit.layout.tables import ROW
from olapkit.mining.arrays import MISSING, Coded, Ints, encode
from olapkit.mining.patterns.baskets import Baskets, Lines, labelled
from olapkit.mining.patterns.lists import Lists
from olapkit.mining.reading import (
    has_cells,
    level_of,
    row_count,
    schema_of,
    source,
    title,
)
from olapkit.mining.thresholds import Support, least_count


@dataclass(frozen=True, kw_only=True)
class StoredBaskets(Baskets):
    """Only the frequent items are `members`, and `rows` is empty.

    `table` is unread. It has the basket's `keys`, and the items' columns `i0`, `i1`, ...
    """

    table: Result
    keys: Sequence[str]
    frequent: dict[str, pa.Array]
    supports: Words
    size: int
    distinct: int

    @classmethod
    def of(
        cls, q: Query, basket: Sequence[str], item: Sequence[str], support: Support
    ) -> StoredBaskets:
        select = q.warehouse.select
        raw, keys, known = _unread(q, basket, item)
        left_out = row_count(select(f"SELECT * FROM t WHERE NOT ({_all(keys, known)})", t=raw))
        table, listed = select(f"SELECT * FROM t WHERE {_all(keys, known)}", t=raw), ", ".join(keys)
        size = row_count(select(f"SELECT DISTINCT {listed} FROM t", t=table))
        frequent, supports, ranges, first, distinct = {}, [], {}, 0, 0
        for at, name in enumerate(map(title, item)):
            held = f"SELECT DISTINCT {listed}, i{at} FROM t WHERE {known[f'i{at}']}"
            found = select(
                f"SELECT * FROM (SELECT i{at}, count(*) AS n, count(*) OVER () AS items "
                f"FROM ({held}) d GROUP BY i{at}) c WHERE n >= {least_count(support, size)}",
                t=table,
            ).to_arrow()
            codes, frequent[name] = encode(found[0])
            supports.append(found["n"].to_numpy()[np.argsort(codes)])
            ranges[name] = range(first, first := first + len(codes))
            distinct += found["items"][0].as_py() if len(found) else 0
        parts = [m if len(item) == 1 else labelled(name, m) for name, m in frequent.items()]
        none = Lists(np.zeros(1, np.int64), np.zeros(0, np.int32))
        return cls(
            *(none, pa.concat_arrays(parts), ranges, left_out),
            table=table,
            keys=keys,
            frequent=frequent,
            supports=np.concatenate(supports),
            size=size,
            distinct=distinct,
        )

    def __len__(self) -> int:
        return self.size

    @property
    def counts(self) -> Words:
        return self.supports

    def count(self, items: Ints, sets: Ints, least: int) -> Words:
        """How many baskets hold each set of ranks among `items`, or 0 if fewer than `least`.

        Each join adds one item, the rarest first, and keeps the rows that begin some candidate.
        Any pair is a candidate.
        """
        width, (count, size), keys = len(items), sets.shape, ", ".join(self.keys)
        own, same = (
            glue.join(form.format(key) for key in self.keys)
            for glue, form in ((", ", "p.{0}"), (" AND ", "p.{0} = l.{0}"))
        )
        rows, steps = f"SELECT {keys}, code AS node, code FROM lines", {}
        nodes = sets[:, -1].astype(np.int64)
        for depth in range(2, size + 1):
            rows = (
                f"SELECT {own}, p.node * {width} + l.code AS node, l.code "
                f"FROM ({rows}) p JOIN lines l ON {same} AND l.code < p.code"
            )
            nodes = nodes * width + sets[:, -depth]
            if size > 2:
                ways, nodes = np.unique(nodes, return_inverse=True)
                steps[f"step{depth}"] = pa.table({"way": ways, "node": np.arange(len(ways))})
                rows = (
                    f"SELECT {own}, s.node, p.code "
                    f"FROM ({rows}) p JOIN step{depth} s ON p.node = s.way"
                )
        found = self.table.warehouse.select(
            f"SELECT node, count(*) AS n FROM ({rows}) p GROUP BY node HAVING count(*) >= {least}",
            lines=self._lines(items, np.unique(sets)),
            **steps,
        ).to_arrow()
        order, counts = np.argsort(nodes), np.zeros(count, np.int64)
        counts[order[np.searchsorted(nodes, found["node"].to_numpy(), sorter=order)]] = found["n"]
        return counts

    def _lines(self, items: Ints, used: Ints) -> Result:
        """Each basket with each of the used ranks that it holds, as `code`."""
        parts, tables = [], {}
        for at, (name, span) in enumerate(self.ranges.items()):
            own = used[(items[used] >= span.start) & (items[used] < span.stop)].astype(np.int64)
            if len(own):
                members = self.frequent[name].take(items[own] - span.start)
                tables[f"codes{at}"] = pa.table({"member": members, "code": own})
                parts.append(
                    f"SELECT DISTINCT {', '.join(self.keys)}, c.code "
                    f"FROM t JOIN codes{at} c ON t.i{at} = c.member"
                )
        return self.table.warehouse.select(" UNION ALL ".join(parts), t=self.table, **tables)

    def lineage(self, q: Query) -> Lines:
        """Which members occur together, in those item columns that are above or below another."""
        levels = {name: level for name in self.ranges if (level := level_of(q, name))}
        below = {name: {each.name for each in level.ancestors} for name, level in levels.items()}
        pairs = [(a, b) for a in levels for b in levels if levels[b].name in below[a]]
        related = {n: f"i{at}" for at, n in enumerate(self.ranges) if any(n in p for p in pairs)}
        coded = {}
        if related:
            statement = f"SELECT DISTINCT {', '.join(related.values())} FROM t"
            found = q.warehouse.select(statement, t=self.table).to_arrow()
            for name, column in related.items():
                codes = pc.index_in(found[column], self.frequent[name]).fill_null(MISSING)
                coded[name] = Coded(codes.to_numpy(), self.frequent[name])
        return Lines(Coded(self.rows.values, pa.nulls(0)), coded)


def count_rows(q: Query, basket: Sequence[str], item: Sequence[str]) -> int:
    return row_count(_unread(q, basket, item)[0])


def _unread(
    q: Query, basket: Sequence[str], item: Sequence[str]
) -> tuple[Result, list[str], dict[str, str]]:
    """The rows, the columns that name their basket, and for each column a test that it is known."""
    keys = {f"b{at}": text for at, text in enumerate(basket or ([] if has_cells(q) else [ROW]))}
    items = {f"i{at}": text for at, text in enumerate(item)}
    table = source(q, keys | items, ordered=False)
    if not keys:
        numbered = f"SELECT *, row_number() OVER (ORDER BY {', '.join(items)}) AS b0 FROM t"
        table = q.warehouse.select(numbered, t=table)
    known = {each.name: _is_known(each) for each in schema_of(table)}
    return table, list(keys) or ["b0"], known


def _is_known(column: pa.Field) -> str:
    """NaN is missing. In no engine is it at most infinity."""
    if not pa.types.is_floating(column.type):
        return f"{column.name} IS NOT NULL"
    return f"coalesce({column.name} <= CAST('Infinity' AS DOUBLE), false)"


def _all(keys: Sequence[str], known: dict[str, str]) -> str:
    return " AND ".join(known[key] for key in keys)
