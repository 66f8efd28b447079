"""Reads a sheet of a workbook: xlsx, and also xls, xlsb and ods."""

from __future__ import annotations

import datetime
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

from olapkit.errors import require, suggest
from olapkit.loading.sources.grids import HEAD_ROWS, Record, body, find_header, is_blank
from olapkit.loading.sources.inputs import Input
from olapkit.loading.sources.raw import Lines, Raw, Scratch, spell
from olapkit.schema.model import spelling

MAX_UNPACKED_BYTES = 2_000_000_000
_EXCEL_DIGITS = 15


def read_workbook(input_: Input, scratch: Scratch) -> Raw:
    """A line is a row's number in the sheet. A formula gives the value that was last saved."""
    sheets = read_sheets(input_)
    if len(sheets) > 1:
        cause = f"The workbook has several sheets with data: {', '.join(sheets)}."
        fix = f"choose one in the source, as in {{path: ..., sheet: {next(iter(sheets))}}}."
        raise input_.error("which-sheet", cause, fix)
    source = input_.source

    def records() -> Iterator[Record]:
        for sheet in sheets.values():
            for line, values in enumerate(sheet.iter_rows(), 1):
                cells = [_text(value, source.decimal) for value in values]
                if line >= (source.header or 1) and not is_blank(cells):
                    yield Record(line, line, cells)

    header = find_header(input_, list(islice(records(), HEAD_ROWS)))
    return Raw(
        scratch.spool((row.cells for row in body(input_, header, records())), header.names),
        header.names,
        [None] * len(header.names),
        Lines(row.line for row in body(input_, header, records())),
        has_numbers=True,
        may_have_footer=True,
        notes=header.notes,
    )


def read_sheets(input_: Input) -> dict[str, Any]:
    """The sheet that the source names, or else all the visible ones that have cells."""
    calamine = require("python_calamine", "xlsx")
    assert input_.path
    try:
        _check_size(input_)
        with input_.path.open("rb") as file:
            workbook = calamine.CalamineWorkbook.from_filelike(file)
        names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == calamine.SheetVisibleEnum.Visible
            and sheet.typ == calamine.SheetTypeEnum.WorkSheet
        ]
        if wanted := input_.source.sheet:
            if not (name := spelling(workbook.sheet_names, wanted)):
                fix = suggest(wanted, workbook.sheet_names, "sheets")
                raise input_.error("unknown-sheet", f"There is no sheet '{wanted}'.", fix)
            names = [name]
        sheets = {name: workbook.get_sheet_by_name(name) for name in names}
    except (calamine.CalamineError, zipfile.BadZipFile, OSError) as error:
        fix = "save it again as a workbook without a password."
        raise input_.error("unreadable-file", f"Cannot read this workbook: {error}.", fix) from None
    return {name: sheet for name, sheet in sheets.items() if sheet.start is not None}


def _check_size(input_: Input) -> None:
    assert input_.path
    if zipfile.is_zipfile(input_.path):
        with zipfile.ZipFile(input_.path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                cause = f"The workbook unpacks to over {MAX_UNPACKED_BYTES:,} bytes, the limit."
                raise input_.error("too-large", cause, "save the sheet as CSV.")


def _text(value: Any, decimal: str | None) -> str:
    if isinstance(value, float) and not value.is_integer():
        value = float(f"{value:.{_EXCEL_DIGITS}g}")  # as the sheet shows it: 0.1 + 0.2 is 0.3
    elif isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(abs(value.total_seconds())), 60)
        return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return spell(value, decimal) or ""
