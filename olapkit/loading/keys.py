"""How a referring column is compared with a key, when their types differ."""

from __future__ import annotations

from olapkit.errors import OlapError, Place
from olapkit.layout.calendars import is_temporal
from olapkit.layout.tables import StoredColumn, quote
from olapkit.loading.statements import TEXT, is_number, shown
from olapkit.loading.work import Work


def are_comparable(one: str, other: str) -> bool:
    """Whether SQL's `=` compares values of two types exactly, and never fails."""
    return one == other or any(kind(one) and kind(other) for kind in (is_number, is_temporal))


def can_match(one: str, other: str) -> bool:
    """Whether two types are comparable as they are, or once both are text."""
    return are_comparable(one, other) or TEXT in (one, other)


def equal(one: str, one_type: str, other: str, other_type: str) -> str:
    if are_comparable(one_type, other_type):
        return f"{one} = {other}"
    return f"CAST({one} AS TEXT) = CAST({other} AS TEXT)"


def mismatch(table: str, via: StoredColumn, target: str, key: StoredColumn) -> OlapError:
    cause = (
        f"'{table}.{via.name}' is {via.type}, but it refers to '{target}.{key.name}', "
        f"which is {key.type}."
    )
    fix = "check that these are the right columns, and declare one type for both under 'columns'."
    return OlapError("key-type", cause, fix)


def check_spellings(
    work: Work, one: tuple[str, StoredColumn], other: tuple[str, StoredColumn], place: Place | None
) -> None:
    """Refuse to compare two columns as text if '007' in one might mean the 7 in the other."""
    if are_comparable(one[1].type, other[1].type):
        return
    (text_table, text), (table, typed) = (one, other) if one[1].type == TEXT else (other, one)
    found = work.first(f"""
        WITH texts AS (SELECT DISTINCT {quote(text.name)} AS text FROM {quote(text_table)}),
             typed AS (SELECT DISTINCT {quote(typed.name)} AS value FROM {quote(table)})
        SELECT text, CAST(value AS TEXT)
        FROM (FROM typed ANTI JOIN texts ON CAST(value AS TEXT) = text)
        JOIN texts ON TRY_CAST(text AS {typed.type}) = value ORDER BY ALL""")
    if found:
        cause = (
            f"'{work.feeds[text_table].name}.{text.own_name}' has the text {shown(found[0])} and "
            f"'{work.feeds[table].name}.{typed.own_name}' has {found[1]}, which may or may not be "
            "the same key."
        )
        fix = "under 'columns', declare both as integer if they are, or both as text if not."
        raise OlapError("key-type", cause, fix, place)
