"""Gives each column one type over all the inputs, and what is stored."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

import duckdb

from olapkit.loading.sources.columns import (
    FAST_DIGITS,
    TEXT,
    always_fits,
    digits_of,
    identifier,
    wider,
)
from olapkit.loading.sources.conversion import Conversion
from olapkit.loading.sources.opening import reading


def common_types(
    parts: Sequence[Conversion], connection: duckdb.DuckDBPyConnection, stored_in: str | None
) -> dict[str, str | None]:
    """The type of each column over all inputs; None if it has no values."""
    holders: dict[str, list[tuple[Conversion, str]]] = {}
    for part in parts:
        for (column, wanted), written in zip(part.wanted.items(), part.raw.names, strict=True):
            if written.strip() or part.readings[column].type:  # else a trailing delimiter made it
                holders.setdefault(wanted.name, []).append((part, column))
    types: dict[str, str | None] = {}
    for name, found in holders.items():
        wanted = found[0][0].wanted[found[0][1]]
        type_ = wanted.type or wanted.stored
        for own in () if wanted.type else (part.readings[c].type for part, c in found):
            merged = wider(type_, own) if type_ and own else type_ or own
            type_ = (type_ or own) if merged == TEXT and wanted.insist else merged
        if type_ and not wanted.type:
            holding = [(p.scratch.cursor, f"({p.rows})", c, p.readings[c].type) for p, c in found]
            if wanted.stored:
                holding.append((connection, stored_in or "", identifier(name), wanted.stored))
            type_ = _narrowed(type_, holding)
        types[name] = type_
    return types


def _narrowed(
    type_: str, holding: Sequence[tuple[duckdb.DuckDBPyConnection, str, str, str | None]]
) -> str:
    """A 64-bit decimal in place of a wider one that the types call for, if the values allow."""
    digits = digits_of(type_)
    if not digits or not digits[1] <= FAST_DIGITS < sum(digits):
        return type_
    if any(own == type_ for *_, own in holding):
        return type_
    narrow = f"DECIMAL({FAST_DIGITS},{digits[1]})"
    for connection, relation, column, own in holding:
        lost = f"{column} IS NOT NULL AND TRY_CAST({column} AS {narrow}) IS NULL"
        select = f"SELECT 1 FROM {relation} WHERE {lost} LIMIT 1"
        if own and relation and connection.execute(select).fetchall():
            return type_
    return narrow


def conform(part: Conversion, types: Mapping[str, str | None]) -> None:
    """Read an input again if a cast to the common types could change a value or its spelling."""
    wanted = dict(part.wanted)
    for column, want in part.wanted.items():
        own, common = part.readings[column].type, types.get(want.name)
        if own and common and own != common and (common == TEXT or not always_fits(own, common)):
            wanted[column] = replace(want, type=common)
    if wanted != part.wanted:
        with reading(part.input):
            part.run(wanted)
