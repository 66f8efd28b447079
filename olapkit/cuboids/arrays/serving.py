"""The array store: cuboids, and columns of the facts, held in memory once they are used."""

from __future__ import annotations

import threading
from collections import Counter, OrderedDict
from collections.abc import Callable, Hashable, Mapping
from contextlib import suppress
from itertools import accumulate, groupby
from typing import Any, TypeVar

import duckdb
import numpy as np
import pyarrow as pa

from olapkit.cuboids.arrays import finishing, holding, molap, spreading
from olapkit.cuboids.arrays.members import Members
from olapkit.cuboids.arrays.molap import Cells, Slice
from olapkit.cuboids.arrays.shortcut import Shortcut
from olapkit.cuboids.design import Design
from olapkit.cuboids.labels import NeedsSql
from olapkit.cuboids.reduced import Reduced
from olapkit.cuboids.router import Router
from olapkit.cuboids.sources import Answered, CuboidTable, Facts, Session, Source
from olapkit.cuboids.usage import UsageLog
from olapkit.errors import OlapError
from olapkit.kernels import slicing
from olapkit.planning.plan import Plan, Scan
from olapkit.planning.request import Request
from olapkit.planning.scans import Rows
from olapkit.schema.parse import parse_budget
from olapkit.storage.database import Snapshot

T = TypeVar("T")
DEFAULT_MEMORY = "512MB"
_READING_COST, _DISTINCT_COST = 8, 4
"""Reading a column of the facts, and counting distinct values in SQL, cost so many plain queries.
A column is read once the queries that missed it have cost as much."""
_SMALL_AXIS = 256
_MOST_ALONG = 500
_BATCH_BYTES = 64_000_000


class Memory:
    """Holds what was read within `cap` bytes, and lets go of what has gone unused longest."""

    def __init__(self, cap: int) -> None:
        self.cap, self.bytes = cap, 0
        self._held: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._refused: set[Hashable] = set()
        self._lock, self._reading = threading.Lock(), threading.RLock()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._held

    def get(self, key: Hashable, read: Callable[..., T], *arguments: Any) -> T:
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
                found: T = self._held[key][0]
                return found
        # While one thread reads, the others do better to ask the engine than to wait.
        if key in self._refused or not self._reading.acquire(blocking=False):
            raise NeedsSql
        try:
            found = read(*arguments)
        except (NeedsSql, duckdb.DataError):
            self._refused.add(key)
            raise NeedsSql from None
        finally:
            self._reading.release()
        with self._lock:
            if key not in self._held:
                self._held[key] = found, _bytes(found)
                self.bytes += self._held[key][1]
            while self.bytes > self.cap:
                self.bytes -= self._held.popitem(last=False)[1][1]
        return found


def _bytes(value: Any) -> int:
    if isinstance(value, np.ndarray):
        return value.nbytes
    inside = (
        value.values() if isinstance(value, Mapping) else value if isinstance(value, tuple) else ()
    )
    return sum(map(_bytes, inside))


class Arrays:
    """Serves scans of one state of the data from arrays, where that is exact and faster."""

    def __init__(self, snapshot: Snapshot, router: Router, memory: str | None) -> None:
        self._snapshot, self._router = snapshot, router
        self.memory = Memory(parse_budget(memory or DEFAULT_MEMORY, 0))
        self._members: dict[str, Members] = {}
        self._shortcuts: dict[str, Shortcut] = {}
        self._begun: set[str] = set()
        self._missed: Counter[Hashable] = Counter()

    def navigate(self, request: Request, usage: UsageLog) -> pa.Table | None:
        """The answer to a plain request, or None if it needs a plan, which also words mistakes."""
        try:
            shortcut = self._shortcuts.get(request.cube) or self._shortcut(request.cube)
            table, levels, distinct = shortcut.answer(request)
        except (NeedsSql, OlapError, duckdb.DataError):
            return None
        usage.count(shortcut.cube, levels, request.measures, distinct)
        return table

    def _shortcut(self, name: str) -> Shortcut:
        cube = self._router.model.cube(name)
        if hasattr(first := self._router.sources(cube.name)[0], "shortcut"):
            self._shortcuts[name] = first.shortcut(self._snapshot, self.memory)
            return self._shortcuts[name]
        cuboids = [
            each for each in self._router.sources(cube.name) if isinstance(each, CuboidTable)
        ]
        self._shortcuts[name] = Shortcut(cube, self._members_of(cube.name), cuboids, self._hold)
        return self._shortcuts[name]

    def answer(self, plan: Plan, sources: Mapping[Scan, Source]) -> pa.Table | None:
        """A plan's whole answer, or None if it needs SQL."""
        if finishing.is_common(plan):
            with suppress(NeedsSql, OlapError, duckdb.DataError):
                return finishing.finish(plan, lambda scan: self._reduce(scan, sources[scan]))
        return None

    def rows(self, scan: Scan, source: Source, session: Session) -> Rows | None:
        """A scan's answer for SQL to finish, where the source's own SQL would be slow."""
        slow = isinstance(source, Facts) or hasattr(source, "reduce")
        slow = slow or any(part.kind == "distinct" for part in scan.parts)
        if slow and not scan.windows:
            with suppress(NeedsSql, OlapError, duckdb.DataError):
                found = self._reduce(scan, source)
                columns = {f"k{at}": key.to_arrow() for at, key in enumerate(found.keys)}
                for at, (value, part) in enumerate(zip(found.values, scan.parts, strict=True)):
                    columns[f"v{at}"] = value.to_arrow(part.type)
                return Answered(scan, pa.table(columns), session)
        return None

    def holds(self, scan: Scan, source: Source) -> bool:
        """Whether a source is in memory now."""
        return (
            scan.fact,
            source.number if isinstance(source, CuboidTable) else "order",
        ) in self.memory

    def _reduce(self, scan: Scan, source: Source) -> Reduced:
        if scan.exclusion:
            raise NeedsSql
        if scan.windows:
            return spreading.spread(scan, lambda inner: self._reduce(inner, source))
        if isinstance(source, CuboidTable):
            return self._from_cuboid(scan, source)
        if isinstance(source, Facts):
            return self._from_facts(scan, source)
        found: Reduced | None = (
            source.reduce(scan, self._snapshot, self.memory) if hasattr(source, "reduce") else None
        )
        if found is None:
            raise NeedsSql
        return found

    def _members_of(self, fact: str) -> Members:
        if fact not in self._members:
            store = self._router.store(fact)
            if store is None or not store.cuboids:
                raise NeedsSql
            self._members[fact] = Members(self._snapshot, self._router.model, store)
        return self._members[fact]

    def _from_cuboid(self, scan: Scan, source: CuboidTable) -> Reduced:
        cut = Slice.of(scan, self._members_of(scan.fact), source.cuboid.axes)
        return molap.reduce(self._hold(source), cut, [part.key for part in scan.parts])

    def _hold(self, source: CuboidTable, *_: object) -> Cells:
        return self.memory.get((source.store.fact, source.number), self._read, source)

    def _read(self, source: CuboidTable) -> Cells:
        """A cuboid's arrays. The first of a store brings others along, up to half of the memory."""
        store, connection = source.store, self._snapshot.connection
        bitmaps = sum(each.bits for each in store.bitmaps.values()) // 8
        sizes = [c.cells * (16 * len(store.parts) + c.has_bitmaps * bitmaps) for c in store.cuboids]
        if sizes[source.number] > self.memory.cap:
            raise NeedsSql
        if store.fact not in self._begun:
            self._begun.add(store.fact)
            batch = min(_BATCH_BYTES, self.memory.cap // 8)
            small = [n for n in range(min(len(sizes), _MOST_ALONG)) if sizes[n] <= batch]
            totals = accumulate(sizes[number] for number in small)
            for _, pairs in groupby(zip(small, totals, strict=True), lambda p: p[1] // (batch + 1)):
                if self.memory.bytes < self.memory.cap // 2:
                    found = holding.read_cuboids(connection, store, [number for number, _ in pairs])
                    for number in found:
                        self.memory.get((store.fact, number), found.__getitem__, number)
        return holding.read_cuboids(connection, store, [source.number])[source.number]

    def _from_facts(self, scan: Scan, source: Facts) -> Reduced:
        """The facts as the finest cuboid. Its columns are read one by one, as they are missed."""
        members, fact = self._members_of(scan.fact), scan.fact
        store, rows = members.store, source.cube.stored(fact).rows
        design = Design.of(source.cube, store)
        counted = next((part for part in design.parts if part.key in store.bitmaps), None)
        for part in scan.parts:
            stored = part.key in store.columns and part.kind in holding.KINDS
            if not stored or (part.kind == "distinct" and part != counted):
                raise NeedsSql
        # Of the axes whose codes fit a byte, the finest serves the most queries.
        sizes = [axis.size for axis in store.axes]
        axes = sorted(
            range(len(sizes)), key=lambda at: -sizes[at] if sizes[at] <= _SMALL_AXIS else sizes[at]
        )
        cut = Slice.of(scan, members, axes)
        read = [part for part in scan.parts if part.expressions and part.kind != "distinct"]
        keys = [
            (fact, "order"),
            *((fact, "axis", axis) for axis in cut.shares),
            *((fact, p.key) for p in read),
        ]
        missing = [key for key in keys if key not in self.memory]
        self._missed.update(dict.fromkeys(missing, _DISTINCT_COST if counted in scan.parts else 1))
        too_large = (
            not rows or rows * (8 + len(sizes) // 2 + 8 * len(read)) > self.memory.cap * 3 // 4
        )
        if too_large or any(self._missed[key] < _READING_COST for key in missing):
            raise NeedsSql
        get, context = self.memory.get, (self._snapshot.connection, design)
        order = get(keys[0], holding.read_order, *context, counted)
        codes = {
            a: get((fact, "axis", a), holding.read_codes, *context, order, a) for a in cut.shares
        }
        columns = {p.key: get((fact, p.key), holding.read_part, *context, order, p) for p in read}
        columns[store.parts[0]] = holding.TALLY
        if counted:
            columns[counted.key] = holding.TALLY._replace(
                kernel=slicing.count_sorted, values=order.values
            )
        cells = Cells(rows, codes, None, columns, holding.TALLY)
        return molap.reduce_in_chunks(cells, cut, [part.key for part in scan.parts], order.cuts)
