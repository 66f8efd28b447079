"""Columns that name rows more than they describe them, which no method reads unasked."""

from __future__ import annotations

import re

import pyarrow as pa

from olapkit.output.values import is_number

_ID = re.compile(r"(?i:(^|[ ._])id$)|[a-z]I[dD]$")


def is_id(name: str, kind: pa.DataType) -> bool:
    """Whether these are numbers with a name such as `id`, `ticket_id` or `CustomerID`."""
    return is_number(kind) and bool(_ID.search(name))


def seldom_repeats(distinct: int, rows: int, *, few: int, most: int) -> bool:
    """Whether text has over `most` values, or one for every other row. A `few` may repeat less."""
    return distinct > min(most, max(rows // 2, min(rows - 1, few), 1))
