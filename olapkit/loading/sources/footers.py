"""Notices rows that sum up the others, or comment on them, and are no data."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from decimal import Decimal

from olapkit.errors import OlapError
from olapkit.loading.sources.columns import ROW, TEXT, is_number
from olapkit.loading.sources.conversion import REFUSED, SAMPLE_ROWS, Conversion

_TOTAL = re.compile(
    r"((grand|sub|overall)[ -]?)?"
    r"(total\w{0,2}|totaal|sum|summe|summa|somme|gesamt\w*|итого|合计|合計)"
    r"( (general|général|result))?( ?\(.*\))? ?:?",
    re.IGNORECASE,
)


def check_foot(conversion: Conversion) -> None:
    """Refuse an input whose last row may be a footer, unless the source says how many it has."""
    footer = conversion.input.source.footer
    if not conversion.raw.may_have_footer or footer == 0:
        return
    [(count,)] = conversion.scratch.rows(f"SELECT count(*) FROM {conversion.table}")
    _check_subtotals(conversion, count - (footer is None))
    if footer is None and count > 1 and (kind := _kind_of_footer(conversion, count - 1)):
        fix = "add footer: 1 to the source to leave it out, or footer: 0 if it is data."
        cause = f"The last row looks like {kind}."
        raise OlapError("footer-row", cause, fix, conversion.place(count - 1))


def _check_subtotals(conversion: Conversion, end: int) -> None:
    """Refuse a row before `end` that is labelled as a total, and is the sum of all above it."""
    types = {column: reading.type for column, reading in conversion.readings.items()}
    texts = [column for column, type_ in types.items() if type_ == TEXT]
    numbers = [column for column, type_ in types.items() if is_number(type_)]
    if not texts or not numbers:
        return
    rows = f"(FROM ({conversion.rows}) WHERE {ROW} < {min(end, SAMPLE_ROWS)})"
    labelled = f"regexp_matches(concat_ws(' ', {', '.join(texts)}), '(?i)\\b(sub)?totals?\\b')"
    [(row,)] = conversion.scratch.rows(f"SELECT min({ROW}) FROM {rows} WHERE {labelled}")
    if row is None or row < 2:
        return
    sums = ", ".join(
        f"sum({c}::DOUBLE) FILTER ({ROW} < {row}), any_value({c}::DOUBLE) FILTER ({ROW} = {row})"
        for c in numbers
    )
    [found] = conversion.scratch.rows(f"SELECT {sums} FROM {rows}")
    pairs = [pair for pair in zip(found[::2], found[1::2], strict=True) if all(pair)]
    if 2 * sum(math.isclose(*pair) for pair in pairs) > len(pairs):
        cause = "This row is a subtotal of those above it, which would be counted twice."
        fix = "remove the rows of totals, or add footer: 0 to the source if they are data."
        raise OlapError("subtotal-row", cause, fix, conversion.place(row))


def may_have_footers(conversion: Conversion) -> bool:
    """Whether any of several files ends in a row that `check_foot` would look into."""
    if not conversion.raw.may_have_footer or conversion.input.source.footer is not None:
        return False
    ends = f"SELECT max(rowid) FROM {conversion.table} GROUP BY {conversion.file}"
    texts = ", ".join(f"{column}::VARCHAR" for column in conversion.wanted)
    rows = conversion.scratch.rows(
        f"SELECT {texts} FROM {conversion.table} WHERE rowid IN ({ends})"
    )
    return not all(map(_is_plainly_data, rows))


def _is_plainly_data(cells: Sequence[str | None]) -> bool:
    filled = list(filter(None, cells))
    return bool(cells[0]) and len(filled) > 1 and not any(map(_TOTAL.fullmatch, filled))


def _kind_of_footer(conversion: Conversion, last: int) -> str | None:
    columns, rows = list(conversion.wanted), f"({conversion.rows})"
    texts = ", ".join(f"coalesce({c}::VARCHAR, {REFUSED}[{i}])" for i, c in enumerate(columns, 1))
    [cells] = conversion.scratch.rows(f"SELECT {texts} FROM {rows} WHERE {ROW} = {last}")
    if _is_plainly_data(cells):
        return None
    filled = {column: cell for column, cell in zip(columns, cells, strict=True) if cell}
    numbers = [column for column in filled if is_number(conversion.readings[column].type)]
    label = next((column for column, cell in filled.items() if _TOTAL.fullmatch(cell)), None)

    def above(aggregate: str) -> Decimal:
        select = f"SELECT coalesce({aggregate}, 0) FROM {rows} WHERE {ROW} < {last}"
        return Decimal(str(conversion.scratch.rows(select)[0][0]))

    def is_sum(column: str) -> bool:
        if not re.fullmatch(r"-?[0-9.]+", filled[column]):
            return False
        total = above(f"sum({column}::DOUBLE)")
        return bool(total) and abs(total - Decimal(filled[column])) <= abs(total) / 10**6

    def is_among_figures(column: str) -> bool:
        return above(f"count_if(regexp_matches({column}::VARCHAR, '^[-0-9]'))") == last

    has_gaps = any(above(f"count({column})") == last for column in columns if column not in filled)
    if label and (has_gaps or is_among_figures(label) or any(map(is_sum, numbers))):
        return f"a row of totals ('{filled[label]}')"
    is_bare = columns[0] not in filled and len(numbers) == len(filled)
    if has_gaps and is_bare and last > 1 and any(map(is_sum, numbers)):
        return "a row of totals"
    note = filled.get(columns[0], "")
    if has_gaps and len(filled) == 1 and " " in note and re.search("[^\\W\\d]{3}", note):
        return (
            f"a note ('{note[:60]}')" if len(columns) > 2 or is_among_figures(columns[0]) else None
        )
    return None
