"""Applies a calculation's window to cells that are held in arrays."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from olapkit.cuboids.arrays.finishing import Reducer, numbered, ranks
from olapkit.cuboids.arrays.formulas import is_valid
from olapkit.cuboids.reduced import LARGEST, NeedsSql, Reduced, Vector, as_indices, magnitude
from olapkit.planning.plan import Scan

_MOST_PAIRS = 4_000_000
_TYPES = {"VARCHAR": pa.string(), "BIGINT": pa.int64(), "DATE": pa.date32()}


def spread(scan: Scan, reduce: Reducer) -> Reduced:
    """Reduce a scan by its window's level, then add each period up into the cells that read it."""
    window, *more = scan.windows
    simple = all(part.kind in ("count", "sum") for part in scan.parts)
    if more or not simple or not scan.keys or not _TYPES.keys() >= set(window.types):
        raise NeedsSql
    periods = reduce(Scan(scan.fact, scan.groups_by, scan.conditions, scan.parts))
    if periods.length * len(window.spans) > _MOST_PAIRS:
        raise NeedsSql
    rows = [(*span.values, span.low, span.high) for span in window.spans]
    *members, lows, highs = (
        pa.array([row[at] for row in rows], _TYPES[kind]) for at, kind in enumerate(window.types)
    )
    *own, period = periods.keys
    order = ranks(pa.concat_arrays([lows, highs, period]))
    low, high, at = np.split(order, [len(rows), 2 * len(rows)])
    source, span = np.nonzero((low <= at[:, None]) & (at[:, None] <= high))

    member = numbered(members, len(rows))
    cell = np.unique(numbered(own, periods.length), return_inverse=True)[1][source]
    _, first, target = np.unique(
        cell * (member.max(initial=0) + 1) + member[span], return_index=True, return_inverse=True
    )
    from_own = (each.take(as_indices(source[first])) for each in own)
    mapped = {
        p: each.take(as_indices(span[first]))
        for p, each in zip(window.positions, members, strict=True)
    }
    keys = [
        mapped[position] if position in mapped else next(from_own)
        for position in range(len(scan.keys))
    ]
    values = []
    for value in periods.values:
        if value.data.dtype.kind == "i" and magnitude(value.data) * len(source) >= LARGEST:
            raise NeedsSql
        totals = np.zeros(len(first), value.data.dtype)
        np.add.at(totals, target, value.data[source])
        valid = np.bincount(target, is_valid(value)[source], len(first)) > 0
        values.append(Vector(totals, valid, value.scale))
    return Reduced(keys, values, len(first))
