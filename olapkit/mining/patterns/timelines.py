"""Puts the members of a time column in order."""

from __future__ import annotations

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError
from olapkit.mining.arrays import MISSING, Floats, Ints, encode, floats
from olapkit.mining.methods import bad_value
from olapkit.mining.reading import cube_of, level_of, read
from olapkit.output.values import is_number

_MICROSECONDS = {
    "s": 10**6,
    "min": 60 * 10**6,
    "h": 3600 * 10**6,
    "d": 86_400 * 10**6,
    "w": 604_800 * 10**6,
}
_SPAN = re.compile(rf"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*({'|'.join(_MICROSECONDS)})?")


class Timeline(NamedTuple):
    """Each row's step, or `MISSING`, and the member of each step. A calendar leaves none out."""

    steps: Ints
    members: pa.Array

    @property
    def is_dated(self) -> bool:
        return bool(pa.types.is_date(self.members.type) or pa.types.is_timestamp(self.members.type))

    def times(self) -> Floats:
        """Each step's number, its moment in microseconds, or else its position."""
        if self.is_dated:
            moments = self.members.cast(
                pa.timestamp("us", getattr(self.members.type, "tz", None)), safe=False
            )
            return floats(moments.cast(pa.int64()), "time")
        if is_number(self.members.type):
            return floats(self.members, "time")
        return np.arange(len(self.members), dtype=float)


def span(value: float | str, name: str, unit: str | None) -> float:
    """A length of time in microseconds, where a bare number counts the `unit`.

    Without a unit times are not dated, and the number is taken as it is.
    """
    match = _SPAN.fullmatch(str(value).strip().lower())
    if not match or (match[2] and not unit):
        fix = "give a number, 0 or more; between dates also a span such as 30min, 12h or 2w."
        raise bad_value(name, value, fix)
    # Times are whole microseconds, so a third of a day has to be exactly 8 hours.
    return round(float(match[1]) * _MICROSECONDS[match[2] or unit], 0) if unit else float(match[1])


def timeline(q: Query, name: str, column: pa.ChunkedArray) -> Timeline:
    """Order a column by value or, if it is a declared level, in that level's own order."""
    codes, members = encode(column)
    level = level_of(q, name)
    is_calendar = level is not None and level.declared and cube_of(q).is_calendar(level.table)
    is_text = not (is_number(members.type) or pa.types.is_temporal(members.type))
    if not len(members) or not (is_text or is_calendar):
        return Timeline(codes, members)
    if level is None or not level.declared:
        cause = f"'{name}' holds text, which has no order in time."
        fix = "name a date, a number or a level, or give an expression that makes one."
        raise OlapError("not-a-time", cause, fix)
    everything = q.warehouse.cube(q.request.cube).measures(n="count(*)").by(level.name)
    ordered = read(everything.with_empty() if is_calendar else everything, [level.name])[0]
    ordered = pc.unique(ordered.drop_null())
    places = pc.index_in(members, ordered).to_numpy()
    first, last = places.min(), places.max()
    return Timeline(
        np.append(places - first, MISSING).astype(np.int32)[codes], ordered[first : last + 1]
    )
