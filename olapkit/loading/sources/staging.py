"""Brings the inputs of one table together as one typed SELECT."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import duckdb

from olapkit.errors import OlapError, Place
from olapkit.loading.sources.columnar import path_list, read_frame, read_parquet, read_select
from olapkit.loading.sources.columns import (
    FAST_DIGITS,
    INPUT,
    INTEGER,
    ROW,
    TEXT,
    always_fits,
    column_key,
    declared_name,
    digits_of,
    identifier,
    literal,
    wider,
)
from olapkit.loading.sources.conversion import REFUSED, Conversion, Wanted
from olapkit.loading.sources.delimited import read_delimited
from olapkit.loading.sources.footers import check_foot
from olapkit.loading.sources.inputs import Input
from olapkit.loading.sources.raw import Raw, Scratch, check_width

_MAX_BRANCHES = 50  # a longer UNION takes more time to plan than to copy


@dataclass(frozen=True, slots=True)
class Staged:
    """Typed rows, readable until `close`.

    `select` gives `columns`, then INPUT (an index into the inputs) and ROW (from 0, in source
    order). `misfits` gives INPUT, ROW, column, value, reason and record for each row that is left
    out. `empty` names the columns that have no value to tell their type, and `strays` has, for a
    column that is text only for a few words such as `n/a`, those words.
    """

    select: str
    columns: dict[str, str]
    empty: frozenset[str]
    strays: dict[str, tuple[str, ...]]
    misfits: str | None
    notes: tuple[str, ...]
    _parts: Sequence[Conversion]
    _scratch: Scratch

    def columns_of(self, input_index: int) -> list[str]:
        """The columns that one input has. The others are NULL in its rows."""
        return [wanted.name for wanted in self._parts[input_index].wanted.values()]

    def place(self, input_index: int, row: int) -> Place:
        """A row's file and line, or its number from 1 where there are no lines."""
        return self._parts[input_index].place(row)

    def close(self) -> None:
        self._scratch.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def stage(
    connection: duckdb.DuckDBPyConnection,
    inputs: Sequence[Input],
    declared: Mapping[str, str] | None = None,
    stored: Mapping[str, str] | None = None,
    missing: Sequence[str] = (),
    missing_by_column: Mapping[str, Sequence[str]] | None = None,
    keep_misfits: bool = False,
    *,
    values: Mapping[str, Mapping[str, str | None]] | None = None,
    not_text: Collection[str] = (),
    spellings: Collection[str] = (),
    stored_in: str | None = None,
) -> Staged:
    """Read one or more inputs, whose columns are matched by name.

    A `declared` type holds. A `stored` one widens as needed, but only integers widen to text;
    `stored_in` is the table, in SQL, that has the stored values. The columns in `not_text` hold
    numbers or dates even if some values are neither. A column is named as in any of these arguments
    or in `spellings`. A value that does not fit is an error, unless `keep_misfits`.
    """
    declared, stored, codes = declared or {}, stored or {}, missing_by_column or {}
    names = (*spellings, *not_text, *codes, *(values or {}), *declared, *stored)
    asked = {column_key(name): Wanted(name, missing=tuple(missing)) for name in names}

    def ask(name: str, **fields: Any) -> None:
        asked[column_key(name)] = replace(asked[column_key(name)], **fields)

    for name, type_ in stored.items():
        ask(name, stored=type_, insist=type_ not in (TEXT, INTEGER))
    for name, type_ in declared.items():
        ask(name, type=type_, stored=None)
    for name in not_text:
        ask(name, insist=True)
    for name, own in codes.items():
        ask(name, missing=(*missing, *own))
    for name, replacements in (values or {}).items():
        ask(name, values=replacements)

    scratch = Scratch(connection)
    try:
        parts = [_convert(input_, scratch, asked, tuple(missing)) for input_ in inputs]
        types = _common_types(parts, connection, stored_in)
        for part in parts:
            _conform(part, types)
            if part.has_misfits and not keep_misfits:
                raise _misfit_error(part)
        return _assemble(parts, types, scratch)
    except BaseException:
        scratch.close()
        raise


def _open(input_: Input, scratch: Scratch) -> Raw:
    if input_.data is not None:
        return read_frame(input_, scratch)
    if input_.select is not None:
        return read_select(input_, scratch)
    if input_.path is None:
        from olapkit.loading.sources.databases import read_database

        return read_database(input_, scratch)
    if input_.format == "xlsx":
        from olapkit.loading.sources.workbooks import read_workbook

        return read_workbook(input_, scratch)
    if input_.format in ("json", "jsonl"):
        from olapkit.loading.sources.objects import read_json

        return read_json(input_, scratch)
    return (read_parquet if input_.format == "parquet" else read_delimited)(input_, scratch)


@contextmanager
def _reading(input_: Input) -> Iterator[None]:
    """Report DuckDB's complaint about a file as the user's to mend."""
    try:
        yield
    except (duckdb.InvalidInputException, duckdb.IOException) as error:
        cause = f"Cannot read this: {str(error).splitlines()[0].partition('Error: ')[2]}"
        fix = "check that it is whole, and of the format that its name says."
        raise input_.error("unreadable-file", cause, fix) from None


def _convert(
    input_: Input, scratch: Scratch, asked: dict[str, Wanted], missing: tuple[str, ...]
) -> Conversion:
    """Read an input on its own. Columns that are new join `asked`."""
    with _reading(input_):
        part = Conversion(input_, _open(input_, scratch), scratch)
        check_width(input_, part.raw.names)
        if not part.raw.names:  # no rows, and so no names
            known = [want.name for want in asked.values()]
            if not known:
                raise input_.error("empty-file", "It has no rows or columns.", "export it again.")
            nothing = ", ".join(f"NULL::VARCHAR AS c{index}" for index in range(len(known)))
            part.raw = Raw(f"SELECT {nothing} LIMIT 0", known, [None] * len(known))
        wanted: dict[str, Wanted] = {}
        taken = {INPUT, ROW}
        for index, written in enumerate(part.raw.names):
            name = " ".join(written.split()) or f"column_{index + 1}"
            if (key := column_key(name)) in taken:
                cause = f"The name of column {index + 1}, '{name}', is taken."
                fix = "rename it, or list all the columns in the source's 'names' and set 'header'."
                raise input_.error("repeated-column", cause, fix)
            taken.add(key)
            wanted[f"c{index}"] = asked.setdefault(key, Wanted(name, missing=missing))
        part.run(wanted)
        check_foot(part)
        part.check_doubts()
    return part


def _common_types(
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


def _conform(part: Conversion, types: Mapping[str, str | None]) -> None:
    """Read an input again if a cast to the common types could change a value or its spelling."""
    wanted = dict(part.wanted)
    for column, want in part.wanted.items():
        own, common = part.readings[column].type, types.get(want.name)
        if own and common and own != common and (common == TEXT or not always_fits(own, common)):
            wanted[column] = replace(want, type=common)
    if wanted != part.wanted:
        with _reading(part.input):
            part.run(wanted)


def _reason(part: Conversion, column: str) -> str:
    return f"is not a value of type {declared_name(part.readings[column].type or TEXT)}"


def _misfit_error(part: Conversion) -> OlapError:
    row, column, value = part.first_misfit()
    name, type_ = part.wanted[column].name, part.readings[column].type or TEXT
    shown = repr(value if len(value) <= 80 else value[:77] + "...")
    cause = f"Column '{name}' has {shown}, which does not fit its type, {declared_name(type_)}."
    fix = "correct it, list it under 'missing', or declare a type that holds it under 'columns'"
    if type_.startswith(("DATE", "TIMESTAMP")):
        fix += " (timestamptz for times with a zone). The source's 'dates' sets a spelling"
    elif digits_of(type_) and ("," in value or value.count(".") > 1):
        fix += ". The source's 'decimal' and 'thousands' set a spelling"
    return OlapError("bad-value", cause, fix + ".", part.place(row))


def _assemble(
    parts: Sequence[Conversion], types: Mapping[str, str | None], scratch: Scratch
) -> Staged:
    columns = {name: type_ or TEXT for name, type_ in types.items()}
    notes = [note for part in parts for note in part.raw.notes]
    strays: dict[str, tuple[str, ...]] = {}
    for part in parts:
        for column, wanted in part.wanted.items():
            if wanted.name not in strays and (found := part.strays(column)):
                strays[wanted.name] = tuple(found[1])
                notes.append(
                    f"{part.input.name}: column '{wanted.name}' is text, not "
                    f"{declared_name(found[0])}, because it has {', '.join(map(repr, found[1]))}. "
                    "If that means no value, list it under 'missing'."
                )
    refused = [_misfits_sql(part, index) for index, part in enumerate(parts) if part.has_misfits]
    return Staged(
        _union(list(_branches(parts, columns)), scratch),
        columns,
        frozenset(name for name, type_ in types.items() if type_ is None),
        strays,
        _union(refused, scratch) if refused else None,
        tuple(notes),
        parts,
        scratch,
    )


def _branches(parts: Sequence[Conversion], columns: Mapping[str, str]) -> Iterator[str]:
    """A SELECT for each input, or for each run of Parquet files that are read in the same way."""
    index = 0
    while index < len(parts):
        part, count = parts[index], 1
        own = {wanted.name: column for column, wanted in part.wanted.items()}
        values = [
            f"{own.get(name, 'NULL')}::{t} AS {identifier(name)}" for name, t in columns.items()
        ]
        rows, number = part.rows, str(index)
        if pattern := _scan_pattern(part):
            while index + count < len(parts) and _scan_pattern(parts[index + count]) == pattern:
                count += 1
            paths = [other.input.path for other in parts[index : index + count] if other.input.path]
            rows = rows.replace(path_list(paths[:1]), path_list(paths))
            number = f"({index} + file_index)" if count > 1 else number
        tests = [f"{REFUSED} IS NULL"] if part.has_misfits else []
        where = " WHERE " + " AND ".join([*tests, _watermark_test(part)])
        values += [f"{number}::INTEGER AS {INPUT}", ROW]
        yield f"SELECT {', '.join(values)} FROM ({rows}){where}"
        index += count


def _watermark_test(part: Conversion) -> str:
    """The exact cut at a watermark, which a database without real dates cannot make."""
    input_, key = part.input, column_key(part.input.source.watermark or "")
    column = next((c for c, wanted in part.wanted.items() if column_key(wanted.name) == key), None)
    if column is None or input_.after is None or part.readings[column].type in (TEXT, None):
        return "true"
    type_ = wider(part.readings[column].type or TEXT, part.wanted[column].stored or TEXT)
    mark = literal(str(input_.after))
    operator = ">" if input_.strictly_after else ">="
    typed = column if type_ == TEXT else f"{column}::{type_}"
    return f"({column} IS NULL OR {typed} {operator} {mark})"


def _scan_pattern(part: Conversion) -> tuple[str, list[str | None]] | None:
    """How a Parquet file is read in place, apart from its path."""
    if part.table or part.has_misfits or not part.input.path:
        return None
    return part.rows.replace(path_list([part.input.path]), ""), part.raw.types


def _misfits_sql(part: Conversion, index: int) -> str:
    def first(results: Sequence[str]) -> str:
        tests = (f"{part.refused_value(column)} IS NOT NULL" for column in part.wanted)
        cases = (f"WHEN {test} THEN {result}" for test, result in zip(tests, results, strict=True))
        return f"CASE {' '.join(cases)} END"

    names = [literal(wanted.name) for wanted in part.wanted.values()]
    values = [f"{REFUSED}[{position}]" for position in range(1, len(names) + 1)]
    reasons = [literal(_reason(part, column)) for column in part.wanted]
    return (
        f'SELECT {index}::INTEGER AS {INPUT}, {ROW}, {first(names)} AS "column",'
        f' {first(values)} AS "value", {first(reasons)} AS reason,'
        f" to_json(map([{', '.join(names)}], {REFUSED}))::VARCHAR AS record"
        f" FROM ({part.rows}) WHERE {REFUSED} IS NOT NULL"
    )


def _union(selects: Sequence[str], scratch: Scratch) -> str:
    if len(selects) <= _MAX_BRANCHES:
        return " UNION ALL ".join(selects)
    table = scratch.store(selects[0])
    for select in selects[1:]:
        scratch.cursor.execute(f"INSERT INTO {table} {select}")
    return f"SELECT * FROM {table}"
