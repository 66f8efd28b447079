"""Arrow columns as a model reads them: finite numbers, and categories that match by their text.

A fitted model meets other tables later. For the members of one table, see `arrays`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from olapkit.errors import OlapError, suggest
from olapkit.mining.arrays import Codes, Flags, Floats
from olapkit.output.grid import show
from olapkit.output.values import is_number as is_number
from olapkit.schema.model import spelling


def finite_floats(column: Any) -> Floats:
    """A column's numbers, with NaN for those that are NULL or not finite."""
    values = pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    is_finite = np.isfinite(values)
    return np.require(values, None, "W") if is_finite.all() else np.where(is_finite, values, np.nan)


def numbers(table: pa.Table, name: str) -> Floats:
    """The numbers of a column that has to hold numbers."""
    column = table[name]
    if column.null_count == len(column):
        return np.full(len(column), np.nan)
    if not is_number(column.type):
        cause = f"'{name}' holds {column.type} values, where numbers are needed."
        raise OlapError(
            "not-a-number", cause, "name a column of numbers, or encode this one first."
        )
    return finite_floats(column)


def known(table: pa.Table, name: str) -> Floats:
    """A column's numbers without the missing ones."""
    values = numbers(table, name)
    return values[~gaps] if (gaps := np.isnan(values)).any() else values


def matrix(table: pa.Table, names: Sequence[str]) -> Floats:
    found = np.empty((table.num_rows, len(names)), order="F")
    for at, name in enumerate(names):
        found[:, at] = numbers(table, name)
    return found


def array(values: ArrayLike) -> pa.Array:
    """Numbers as Arrow, with NULL for NaN."""
    gaps = np.isnan(values := np.asarray(values, float))
    return pa.array(values, pa.float64(), mask=gaps if gaps.any() else None)


def texts(column: Any) -> pa.ChunkedArray:
    """Values as text, by which categories are matched: 2, 2.0 and 2.00 are one."""
    if pa.types.is_decimal(column.type):
        return pc.replace_substring_regex(
            pc.cast(column, pa.string()), r"(\.\d*[1-9])0+$|\.0+$", r"\1"
        )
    return pc.cast(_without_nan(column), pa.string())


def is_missing(column: Any) -> Flags:
    if pa.types.is_floating(column.type):
        return ~np.asarray(pc.is_finite(column).fill_null(False))
    return np.asarray(column.is_null()) if column.null_count else np.zeros(len(column), bool)


def compact(table: pa.Table) -> pa.Table:
    """Each column in one piece and text as a dictionary, so that steps need not hash or copy."""

    def one(column: pa.ChunkedArray) -> pa.Array:
        is_text = pa.types.is_string(column.type)
        return (column.dictionary_encode() if is_text else column).combine_chunks()

    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.table(list(pool.map(one, table.columns)), names=table.column_names)


def _dictionary(column: Any) -> tuple[pa.Array, NDArray[np.integer[Any]]] | None:
    """A compact text column's values with a NULL after them, and each row's place among those."""
    if isinstance(column, pa.ChunkedArray) and column.num_chunks == 1:
        column = column.chunk(0)
    if not isinstance(column, pa.DictionaryArray) or column.indices.type != pa.int32():
        return None
    values = pa.concat_arrays([column.dictionary, pa.nulls(1, column.dictionary.type)])
    places = column.indices.fill_null(len(values) - 1) if column.null_count else column.indices
    return values, places.to_numpy()


def tally(column: Any) -> tuple[list[str], Codes]:
    """The distinct values as text, in the order of the values, and how often each occurs."""
    if coded := _dictionary(column):
        values, counts = coded[0], np.bincount(coded[1], minlength=len(coded[0]))
        used = tally(values.filter(counts > 0))[0]
        return used, np.bincount(codes(values, used) + 1, counts)[1 : len(used) + 1].astype(int)
    if pa.types.is_dictionary(column.type):
        column = pc.cast(column, column.type.value_type)
    if column.null_count == len(column):
        return [], np.zeros(0, np.int64)
    found = pc.value_counts(_without_nan(column).drop_null())
    found = found.take(pc.sort_indices(found.field("values")))
    return texts(found.field("values")).to_pylist(), found.field("counts").to_numpy()


def codes(column: Any, categories: Sequence[str] | None = None) -> Codes:
    """Each value's position among the categories, or -1 if it is missing or not one of them."""
    categories = tally(column)[0] if categories is None else categories
    if coded := _dictionary(column):
        return codes(coded[0], categories).take(coded[1])
    listed = pa.array(categories, pa.string())
    return np.asarray(pc.index_in(texts(column), listed).fill_null(-1), np.int64)


def replace(table: pa.Table, old: Sequence[str], new: Mapping[str, Any]) -> pa.Table:
    """Put new columns where the first of the old ones stood, or last if there are none."""
    own, gone = table.column_names, set(old)
    names = [name for name in own if name not in gone]
    at = next((place for place, name in enumerate(own) if name in gone), len(names))
    if taken := sorted(set(names) & set(new)):
        cause = f"Two columns of the result would be called '{taken[0]}'."
        raise OlapError("repeated-name", cause, "give the existing one another name.")
    order = [*names[:at], *new, *names[at:]]
    return pa.table({name: new[name] if name in new else table[name] for name in order})


def _without_nan(column: Any) -> Any:
    if pa.types.is_floating(column.type):
        return pc.if_else(pc.is_finite(column), column, None)
    return column


def kind_of(found: pa.DataType, name: str) -> Literal["number", "date", "category"]:
    """How a model reads a column of this type."""
    if pa.types.is_nested(found):
        cause = f"'{name}' holds {found}, which a model cannot read."
        raise OlapError("bad-value", cause, "name a column of single values.")
    if pa.types.is_date(found) or pa.types.is_timestamp(found):
        return "date"
    return "number" if is_number(found) else "category"


def find_column(table: pa.Table, name: str) -> str:
    """A column by its name in any case, or by the part after the dot if that fits just one."""
    names: list[str] = table.column_names
    if found := name if name in names else spelling(names, name):
        return found
    wanted = name.lower()
    near = [
        n
        for n in names
        if wanted.rpartition(".")[2] == n.lower() or n.lower().endswith(f".{wanted}")
    ]
    if len(near) == 1:
        return near[0]
    cause = f"The rows have no column '{name}'."
    raise OlapError("unknown-column", cause, suggest(name, names, "columns"))


def figure(value: float) -> str:
    """A number for a description."""
    return f"{value:.10g}" if abs(value) >= 1e5 else f"{value:.6g}"


def path_text(members: Iterable[Any]) -> str:
    return " > ".join("(unknown)" if each is None else show(each) for each in members)


def member_texts(table: pa.Table, names: Sequence[str]) -> list[str]:
    rows = zip(*(table[name].to_pylist() for name in names), strict=True)
    return [path_text(row) for row in rows] if names else ["(all)"] * table.num_rows
