"""Finds the stored rows that a source without a key would add a second time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from olapkit.layout.tables import ROW, quote
from olapkit.loading.receipts import row_counts
from olapkit.loading.sources import INPUT
from olapkit.loading.statements import SOURCE, TEXT, alike, among, listed, literal
from olapkit.loading.store import Store

_PROBED_COLUMNS = 4
_LEAST_OVERLAP = 3


@dataclass(frozen=True, slots=True)
class Overlap:
    """Of the `size` rows that an input would add, how many each source has `shared` with it.

    `rows` selects the ids of the stored copies. A `twin` is a source with exactly the same rows.
    It `is_suspect` if chance does not explain it.
    """

    size: int
    shared: dict[int, int]
    rows: str
    twin: int | None
    is_suspect: bool


def find_overlaps(
    store: Store, rows: str, own: list[int], ignored: Collection[int]
) -> dict[int, Overlap]:
    """Compare each input's `rows` with those of all sources but its `own` and the `ignored`."""
    work = store.work
    copies = _copies(store, rows, own, ignored)
    counts = f"SELECT {INPUT}, {SOURCE}, count(*) FROM {copies} GROUP BY ALL ORDER BY ALL"
    found: dict[int, dict[int, int]] = defaultdict(dict)
    for index, source, count in work.rows(counts) if copies else ():
        found[index][source] = count
    if not found:
        return {}
    stored = row_counts(store)
    sizes = dict(work.rows(f"SELECT {INPUT}, count(*) FROM ({rows}) GROUP BY ALL"))
    distinct = work.value(f"SELECT count(DISTINCT hash({listed(store.own)})) FROM {store.name}")
    repeated = 1 - distinct / store.stored.rows
    overlaps = {}
    for index, shared in found.items():
        size, total = sizes[index], min(sum(shared.values()), sizes[index])
        contains = any(count == stored[source] > 1 for source, count in shared.items())
        overlaps[index] = Overlap(
            size,
            shared,
            f"SELECT {ROW} FROM {copies} WHERE {INPUT} = {index}",
            next((s for s, count in shared.items() if count == size == stored[s]), None),
            contains or (total >= _LEAST_OVERLAP and total / size > 10 * repeated),
        )
    return overlaps


def _copies(store: Store, rows: str, own: list[int], ignored: Collection[int]) -> str | None:
    """A table that pairs each input with as many stored copies of its rows as it has itself."""
    work = store.work
    receipts = [each for each in work.ledger.receipts(store.feed.table) if each.extent]
    others = {each.id for each in receipts} - {*ignored, *(own if len(set(own)) == 1 else ())}
    if not others or not store.stored.rows:
        return None
    # A column that an old source lacked cannot tell its rows from the same rows exported again.
    columns = [name for name in store.own if all(name in each.columns for each in receipts)]
    columns = columns or list(store.own)
    # A few narrow columns rule out nearly every stored row at a fraction of the cost of them all.
    narrow = sorted(columns, key=lambda name: store.own[name] == TEXT)[:_PROBED_COLUMNS]
    probe = f"hash({listed(narrow)})"
    tests = [among(SOURCE, others), *_ranges(store, rows, columns)]
    tests.append(f"{probe} IN (SELECT {probe} FROM ({rows}))")
    suspects = work.temporary(f"SELECT {ROW} FROM {store.name} WHERE {' AND '.join(tests)}")
    if not work.first(f"FROM {suspects}"):
        return None
    names = listed(columns)
    return work.temporary(f"""
        SELECT {INPUT}, {SOURCE}, {ROW}
        FROM (SELECT {INPUT}, {names}, count(*) AS _load_copies FROM ({rows}) GROUP BY ALL) AS new
        JOIN (SELECT {SOURCE}, {ROW}, {names},
                     row_number() OVER (PARTITION BY {SOURCE}, {names} ORDER BY {ROW}) AS _load_copy
              FROM {store.name} SEMI JOIN {suspects} USING ({ROW})) AS old
            ON {alike(columns, "new", "old")}
        WHERE _load_copy <= _load_copies AND {SOURCE} <> {own}[{INPUT} + 1]""")


def _ranges(store: Store, rows: str, columns: list[str]) -> Iterator[str]:
    """Bounds that hold for all of `rows`. New days or ids let them skip whole row groups."""
    names = [name for name in columns if store.own[name] in ("BIGINT", "INTEGER", "DATE")]
    spans = ", ".join(
        f"if(count({c}) = count(*), [min({c}), max({c})]::TEXT[], NULL)" for c in map(quote, names)
    )
    (found,) = store.work.rows(f"SELECT count(*), {spans} FROM ({rows})")
    for name, span in zip(names, found[1:], strict=True):
        if span:
            yield f"{quote(name)} BETWEEN {literal(span[0])} AND {literal(span[1])}"
