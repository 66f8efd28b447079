"""Spell a large batch as CSV or JSON with Arrow's kernels, a column at a time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pyarrow as pa
import pyarrow.compute as pc

from olapkit.output.values import python_values

if TYPE_CHECKING:
    from olapkit.output.records import Syntax

_TEXT = pa.large_string()


def join_rows(batch: pa.RecordBatch, syntax: Syntax, between: Sequence[str]) -> str:
    pieces = [_literal(between[0])]
    for column, after in zip(batch.columns, between[1:], strict=True):
        pieces += [_spell(column, syntax).fill_null(_literal(syntax.spell(None))), _literal(after)]
    rows = _concatenate(*pieces)
    _, offsets, characters = rows.buffers()
    end = memoryview(offsets).cast("B").cast("q")[len(rows)]
    return str(memoryview(characters)[:end], "utf-8")


def _spell(column: pa.Array, syntax: Syntax) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return column.cast(_TEXT)
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= 6:  # Past that, Arrow writes 1E-7.
        return column.cast(_TEXT)
    if pa.types.is_floating(kind) and pc.all(pc.is_finite(column)).as_py():
        text = column.cast(_TEXT)
        is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(text, "-"))
        return pc.if_else(is_whole, _concatenate(text, _literal(".0")), text)
    if kind in (pa.timestamp("us"), pa.date32()):
        text = column.cast(_TEXT)
        if not pc.any(pc.starts_with(text, "<")).as_py():  # Arrow's "<value out of range>"
            if kind != pa.date32():
                text = pc.replace_substring(pc.replace_substring(text, ".000000", ""), " ", "T")
            return _quoted(text, syntax)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        text = column.cast(_TEXT)
        is_special = pc.match_substring_regex(text, syntax.special).fill_null(False)
        if not is_special.true_count:
            return _quoted(text, syntax)
        special = text.filter(is_special).dictionary_encode()
        spelt = _one_by_one(special.dictionary, syntax).take(special.indices)
        return pc.replace_with_mask(_quoted(text, syntax), is_special, spelt)
    return _one_by_one(column, syntax)


def _one_by_one(column: pa.Array, syntax: Syntax) -> pa.Array:
    return pa.array(map(syntax.spell, python_values(column)), _TEXT, size=len(column))


def _quoted(text: pa.Array, syntax: Syntax) -> pa.Array:
    quote = _literal(syntax.quote)
    return _concatenate(quote, text, quote) if syntax.quote else text


def _concatenate(*pieces: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*pieces, _literal(""))


def _literal(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)
