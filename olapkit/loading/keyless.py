"""Adds to a table without a key, where only the values can tell a new row from a known one."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Sequence

from olapkit.errors import OlapError, Place
from olapkit.layout.tables import ROW, quote
from olapkit.loading.arrivals import Arrival
from olapkit.loading.batches import Batch
from olapkit.loading.ledger import Receipt
from olapkit.loading.receipts import remove, remove_rows, row_counts
from olapkit.loading.sources import INPUT
from olapkit.loading.statements import SOURCE, TEXT, alike, among, counted, listed
from olapkit.loading.store import Store

log = logging.getLogger("olapkit")

_PROBED_COLUMNS = 4
_LEAST_OVERLAP = 3


def append(
    store: Store, batch: Batch, mode: str | None, doomed: Sequence[Receipt], gone: list[Receipt]
) -> None:
    """Add the rows that are new. A source that turns out to have moved is taken out of `gone`."""
    work, first = store.work, store.next_row()
    known = _find_known(store, batch, mode, doomed, gone)
    whole, parts = [], []
    for index, arrival in enumerate(batch.arrivals):
        if index in known:
            continue
        if arrival.earlier is None:
            if gone and mode is None and arrival.receipt.extent:
                raise _vanished(store, arrival, gone)
            work.ledger.file(arrival.receipt)
            whole.append(index)
        else:
            parts.append(f"({INPUT} = {index} AND {_continue(store, batch, index, mode)})")
    everything = len(whole) == len(batch.arrivals)
    wanted = "true" if everything else " OR ".join([among(INPUT, whole), *parts])
    rows = f"FROM ({batch.select}) WHERE {wanted}"
    if work.first(f"SELECT 1 {rows}"):
        log.info("Writing %s", store.feed.name)
        store.insert(batch.numbered(rows, first))
        added = row_counts(store, f"{ROW} >= {first}")
        for receipt in (each.receipt for each in batch.arrivals):
            work.ledger.tally(store.feed.name, receipt.name).added += added.get(receipt.id, 0)


def _continue(store: Store, batch: Batch, index: int, mode: str | None) -> str:
    """Settle an input at a known location, and return the condition for its rows to add."""
    arrival = batch.arrivals[index]
    earlier = arrival.earlier
    assert earlier
    if earlier.state == "current" and arrival.kind == "grown" and not arrival.reread:
        condition = f"{ROW} >= {arrival.start}"
        arrival.settle()
        return condition
    if earlier.state == "current":
        lost, fresh = _compare(store, batch, index)
        has_new_columns = not set(arrival.receipt.columns) <= set(earlier.columns)
        if arrival.is_partial and lost and mode is None:
            _check_watermark(store, batch, index, fresh)
        if arrival.is_partial or not (lost or has_new_columns):
            if not store.work.first(f"FROM {fresh}") and not arrival.reread:
                log.warning("%s: skipped %s, already loaded.", store.feed.name, arrival.input.name)
            arrival.settle()
            return f"{ROW} IN (FROM {fresh})"
        if arrival.is_renewed or not lost:
            remove_rows(store, earlier)
            arrival.settle()
            return "true"
        if mode is None:
            raise _overwritten(store, arrival, lost)
    elif mode is None:
        cause = "It has changed since its rows were replaced by those of another source."
        raise _choice(arrival, cause, "add all its rows", "load it in place of what it overlaps")
    earlier.state = "kept"
    store.work.ledger.file(arrival.receipt)
    return "true"


def _compare(store: Store, batch: Batch, index: int) -> tuple[int, str]:
    """How many stored rows an input no longer has, and a table of the positions of its others."""
    arrival, work = batch.arrivals[index], store.work
    assert arrival.earlier
    had, has = arrival.earlier.columns, arrival.receipt.columns
    added = set(has) - set(had)
    derived = store.spelled(each.name for each in store.feed.loading.derived if added)
    columns = [name for name in store.own if name not in added and name not in derived]
    columns = columns or list(store.own)
    stored = f"FROM {store.name} WHERE {SOURCE} = {arrival.earlier.id}"
    rows = f"FROM ({batch.select}) WHERE {INPUT} = {index}"
    if arrival.is_partial:
        (watermark,) = map(quote, store.spelled([arrival.input.source.watermark or ""]))
        stored += f" AND coalesce({watermark} >= (SELECT max({watermark}) {stored}), true)"
    fresh = work.temporary(f"""
        SELECT new.{ROW} FROM ({rows}) AS new
        LEFT JOIN (SELECT {listed(columns)}, count(*) AS _load_copies {stored} GROUP BY ALL) AS old
            ON {alike(columns, "new", "old")}
        QUALIFY row_number() OVER (PARTITION BY {listed(columns, "new")} ORDER BY new.{ROW})
            > coalesce(_load_copies, 0)""")
    counts = (work.value(f"SELECT count(*) {each}") for each in (stored, rows, f"FROM {fresh}"))
    stored_count, count, fresh_count = counts
    return stored_count - (count - fresh_count), fresh


def _check_watermark(store: Store, batch: Batch, index: int, fresh: str) -> None:
    """Refuse what looks like an edit: at the last watermark, one row has gone and another come."""
    arrival = batch.arrivals[index]
    assert arrival.earlier
    (watermark,) = map(quote, store.spelled([arrival.input.source.watermark or ""]))
    last = f"SELECT max({watermark}) FROM {store.name} WHERE {SOURCE} = {arrival.earlier.id}"
    if store.work.first(
        f"FROM ({batch.select}) WHERE {INPUT} = {index} AND {ROW} IN (FROM {fresh}) "
        f"AND coalesce({watermark} <= ({last}), true)"
    ):
        cause = "Rows that were loaded from it have changed, and the table has no key to find them."
        raise _choice(arrival, cause, "add them as new rows", "read it all again")


def _find_known(
    store: Store, batch: Batch, mode: str | None, doomed: Sequence[Receipt], gone: list[Receipt]
) -> set[int]:
    """The new inputs that hold just a known source's rows. Any other overlap needs a choice."""
    work, known = store.work, set()
    overlaps = _overlaps(store, batch, doomed)
    if not overlaps:
        return set()
    receipts = {receipt.id: receipt for receipt in work.ledger.receipts(store.feed.table)}
    stored = row_counts(store)
    sizes = dict(work.rows(f"SELECT {INPUT}, count(*) FROM ({batch.select}) GROUP BY ALL"))
    for index, shared in overlaps.items():
        arrival, size = batch.arrivals[index], sizes[index]
        if twin := next((receipts[i] for i, n in shared.items() if n == size == stored[i]), None):
            log.warning("Skipped %s, already loaded as %s.", arrival.input.name, twin.name)
            known.add(index)
            if twin in gone:
                gone.remove(twin)
                arrival.earlier = twin
                arrival.settle()
            continue
        contained = any(n == stored[i] > 1 for i, n in shared.items())
        total = min(sum(shared.values()), size)
        if mode == "append" or not (contained or _is_beyond_chance(store, total, size)):
            continue
        if mode is None:
            names = ", ".join(receipts[i].name for i in list(shared)[:3])
            cause = f"Of its {counted(size)}, {total:,} were already loaded from {names}."
            lost = counted(sum(stored[i] for i in shared))
            raise _choice(arrival, cause, "add them again", _instead(arrival, store, lost))
        remove(store, [receipts[i] for i in shared], still_there=True)
    return known


def _overlaps(store: Store, batch: Batch, doomed: Sequence[Receipt]) -> dict[int, dict[int, int]]:
    """For each new input, how many of its rows each stored source has too."""
    new = [index for index, each in enumerate(batch.arrivals) if each.earlier is None]
    if not new or not store.stored.rows:
        return {}
    leaving = [*doomed, *(each.earlier for each in batch.arrivals if each.replaces)]
    staying = f"NOT {among(SOURCE, (each.id for each in leaving if each))}"
    receipts = store.work.ledger.receipts(store.feed.table)
    # A column that an old source lacked cannot tell its rows from the same rows exported again.
    columns = [n for n in store.own if all(n in each.columns for each in receipts if each.extent)]
    columns = columns or list(store.own)
    rows = f"({batch.select}) WHERE {among(INPUT, new)}"
    # A few narrow columns rule out nearly every stored row at a fraction of the cost of them all.
    probe = f"hash({listed(sorted(columns, key=lambda n: store.own[n] == TEXT)[:_PROBED_COLUMNS])})"
    is_suspect = f"{staying} AND {probe} IN (SELECT {probe} FROM {rows})"
    suspects = store.work.temporary(f"SELECT {ROW} FROM {store.name} WHERE {is_suspect}")
    if not store.work.first(f"FROM {suspects}"):
        return {}
    copies = f"{listed(columns)}, count(*) AS _load_copies"
    found: dict[int, dict[int, int]] = defaultdict(dict)
    for index, source, count in store.work.rows(f"""
        SELECT {INPUT}, {SOURCE}, sum(least(new._load_copies, old._load_copies))
        FROM (SELECT {INPUT}, {copies} FROM {rows} GROUP BY ALL) AS new
        JOIN (SELECT {SOURCE}, {copies} FROM {store.name} SEMI JOIN {suspects} USING ({ROW})
              GROUP BY ALL) AS old ON {alike(columns, "new", "old")}
        GROUP BY ALL ORDER BY ALL"""):
        found[index][source] = count
    return found


def _is_beyond_chance(store: Store, shared: int, size: int) -> bool:
    """Whether far more of an input's rows are known than the table's own repeats would explain."""
    if shared < _LEAST_OVERLAP:
        return False
    distinct = f"SELECT count(DISTINCT hash({listed(store.own)})) FROM {store.name}"
    repeated: float = 1 - store.work.value(distinct) / store.stored.rows
    return shared / size > 10 * repeated


def _instead(arrival: Arrival, store: Store, lost: str) -> str:
    if arrival.receipt.declared:
        return f"drop the {lost} of the earlier source first"
    return f"make it the only source of '{store.feed.name}', dropping {counted(store.stored.rows)}"


def _overwritten(store: Store, arrival: Arrival, lost: int) -> OlapError:
    cause = f"It was overwritten: it no longer has {counted(lost)} that came from it."
    return _choice(arrival, cause, "keep them and add all that it has now", _mirror(store, arrival))


def _vanished(store: Store, arrival: Arrival, gone: Sequence[Receipt]) -> OlapError:
    cause = f"It is new and {gone[0].name} has gone, so it may hold the same history again."
    return _choice(arrival, cause, "add its rows to the stored ones", _mirror(store, arrival))


def _mirror(store: Store, arrival: Arrival) -> str:
    if arrival.receipt.declared:
        return f"drop the rows of '{store.feed.name}' that its sources no longer have"
    return "drop all the rows that came from it before"


def _choice(arrival: Arrival, cause: str, appending: str, replacing: str) -> OlapError:
    fix = (
        f"pass --append to {appending}, or --replace to {replacing}. To settle it for good, give "
        "the table a 'key', or 'on_change: append' or 'on_change: replace'."
    )
    return OlapError("append-or-replace", cause, fix, Place(arrival.input.name))
