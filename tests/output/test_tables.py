"""Tables for people: the terminal, Markdown, HTML and workbooks."""

import io
import re
import sys
from datetime import date, datetime
from decimal import Decimal
from html.parser import HTMLParser

import openpyxl
import pyarrow as pa
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from olapkit.output import Heading, Shape, to_html, to_text, workbook, write

HOSTILE = [
    "<script>alert(1)</script>",
    "=1+1",
    "a|b",
    r"a\|b",
    "**bold** _x_ `y` ~~z~~",
    "[link](http://example.com)",
    "&amp;",
    "<r><t>x</t></r>",
]
BY_NAME = Shape((Heading("name"),), measures=("n",))


def named(names):
    return pa.table({"name": names, "n": range(len(names))})


class Cells(HTMLParser):
    """The text of a page's table, and the tags in it."""

    def __init__(self, page):
        super().__init__()
        self.rows, self.tags, self.is_open = [], set(), False
        self.feed(page)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self.is_open = True

    def handle_endtag(self, tag):
        self.is_open &= tag not in ("td", "th")

    def handle_data(self, data):
        if self.is_open:
            self.rows[-1][-1] += data


def test_a_pivot_tells_totals_from_unknown_members(pivot):
    assert to_text(*pivot).splitlines() == [
        "revenue by year",
        "state  city         2024       2025      Total",
        "─────  ─────────  ──────  ─────────  ─────────",
        "ME     Portland           $1,200.50  $1,200.50",
        "       Total              $1,200.50  $1,200.50",
        "OR     Portland   $10.00     $20.00     $30.00",
        "       (unknown)  -$5.25                -$5.25",
        "       Total       $4.75     $20.00     $24.75",
        "─────  ─────────  ──────  ─────────  ─────────",
        "Total              $4.75  $1,220.50  $1,225.25",
    ]


def test_headers_nest_over_levels_and_measures():
    table = pa.table(
        {"year": [2024, 2024, 2025], "half": ["H1", "H2", "H1"], "_column": [1, 2, 3]}
        | {"units": [1000, 2, 3], "lines": [4, 5, 6]}
    )
    shape = Shape(columns=(Heading("year"), Heading("half")), measures=("units", "lines"))
    assert to_text(table, shape).splitlines() == [
        "────────── 2024 ──────────  ─── 2025 ───",
        "──── H1 ────  ──── H2 ────  ──── H1 ────",
        "units  lines  units  lines  units  lines",
        "─────  ─────  ─────  ─────  ─────  ─────",
        "1,000      4      2      5      3      6",
    ]


def test_members_with_one_label_stay_apart_by_key():
    table = pa.table({"name": ["Lee", "Lee"], "id": [1, 2], "_column": [0, 1], "n": [5, 6]})
    across = Shape(columns=(Heading("name", key="id"),), measures=("n",))
    assert Cells(to_html(table, across)).rows == [["Lee (1)", "Lee (2)"], ["5", "6"]]
    down = Shape(rows=across.columns, measures=("n",))
    assert Cells(to_html(table, down)).rows[1:] == [["Lee", "1", "5"], ["Lee", "2", "6"]]


def test_the_rest_of_a_top_n_is_not_the_unknown_member():
    table = pa.table({"name": ["a", None, None], "_other": [False, False, True], "n": [3, 2, 1]})
    assert Cells(to_html(table, BY_NAME)).rows[1:] == [
        ["a", "3"],
        ["(unknown)", "2"],
        ["Other", "1"],
    ]


def test_the_rest_of_a_top_n_has_no_unknown_parent():
    table = pa.table({"state": ["OR", None], "city": ["Salem", None], "_other": [False, True]})
    shape = Shape((Heading("state"), Heading("city")), top_within=())
    assert Cells(to_html(table, shape)).rows[1:] == [["OR", "Salem"], ["", "Other"]]


def test_an_iceberg_cell_shows_which_levels_it_spans():
    table = pa.table({"a": pa.nulls(1), "b": ["x"], "_grouping": [2], "count": [9]})
    shape = Shape((Heading("a"), Heading("b")))
    assert Cells(to_html(table, shape)).rows[1:] == [["(all)", "x", "9"]]


def test_years_and_keys_have_no_thousands_separator():
    table = pa.table({"date.year": [1997], "first_year": [1997], "last_year": [12345]})
    shape = Shape((Heading("date.year"),), measures=("first_year", "last_year"))
    assert to_text(table, shape).splitlines()[-1].split() == ["1997", "1997", "12,345"]
    assert to_text(pa.table({"zip": [97201]}), Shape()).endswith("97201")


def test_wide_characters_line_up():
    lines = to_text(named(["東京", "Zoë", "e\u0301", "🍕"]), BY_NAME).splitlines()
    assert {cell_len(line) for line in lines} == {7}


@pytest.mark.parametrize("width", [5, 30, 47, 80])
def test_a_wide_pivot_wraps_and_keeps_every_digit(width):
    values = [10**12 + index for index in range(24)]
    table = pa.table({"name": ["a"] * 24, "month": range(24), "_column": range(24), "n": values})
    text = to_text(table, Shape((Heading("name"),), (Heading("month"),), ("n",)), width=width)
    assert re.findall(r"1,000,[\d,]+", text) == [f"{value:,}" for value in values]
    assert width == 5 or max(map(len, text.splitlines())) <= width


def test_a_long_table_widens_for_a_late_value(written):
    lines = written(pa.table({"n": [1] * 6000 + [10**15]}), "txt").read_text("utf-8").splitlines()
    assert [line.strip() for line in lines].count("1") == 6000
    assert lines[-1] == str(10**15)


def test_a_display_says_when_rows_are_left_out(pivot):
    assert to_text(*pivot, max_rows=2).endswith("more rows follow the first 2")
    assert "more rows" not in to_text(*pivot, max_rows=6)
    assert len(Cells(to_html(*pivot, max_rows=2)).rows) == 3


@pytest.mark.parametrize("suffix", ["txt", "md", "html", "xlsx", "csv", "json", "parquet"])
def test_every_format_writes_an_empty_pivot(pivot, written, suffix):
    table, shape = pivot
    assert written(table.slice(0, 0), suffix, shape).stat().st_size > 0


@pytest.mark.parametrize("format", ["table", "markdown", "csv", "json", "html"])
def test_no_member_can_steer_a_terminal(format, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("NO_COLOR", "1")
    monkeypatch.setattr(sys, "stdout", screen := Terminal())
    write(named(["\x1b[2J\x9b\r\u202e"]).to_reader(), BY_NAME, format, None)
    assert "u001b" in screen.getvalue()
    assert not set(screen.getvalue()) & set("\x1b\x9b\r\u202e")


@pytest.mark.parametrize("suffix", ["html", "md"])
def test_members_stay_text_in_pages(written, suffix):
    page = written(named(HOSTILE), suffix, BY_NAME).read_text("utf-8")
    cells = Cells(MarkdownIt("commonmark").enable("table").render(page) if suffix == "md" else page)
    assert [row[0] for row in cells.rows[1:]] == HOSTILE
    assert not cells.tags & {"script", "a", "strong", "em", "code", "r"}


def test_members_stay_text_in_a_workbook(written):
    sheet = openpyxl.load_workbook(written(named(HOSTILE), "xlsx", BY_NAME)).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"][1:]] == [(t, "s") for t in HOSTILE]


def test_a_workbook_has_real_numbers_formats_and_frozen_headers(pivot, written):
    sheet = openpyxl.load_workbook(written(pivot[0], "xlsx", pivot[1])).active
    rows = list(sheet.values)
    assert rows[1] == ("state", "city", "2024", "2025", "Total")
    assert rows[5] == ("OR", "(unknown)", -5.25, None, -5.25)
    assert sheet["C6"].number_format == r"\$#,##0.00"
    assert sheet.freeze_panes == "C3"


def test_every_ordinary_amount_is_a_number_in_a_workbook(written):
    amounts = [Decimal(cents).scaleb(-2) for cents in range(-(10**7), 10**7, 19_997)]
    sheet = openpyxl.load_workbook(written(pa.table({"amount": amounts}), "xlsx")).active
    assert [cell.value for cell in sheet["A"][1:]] == list(map(float, amounts))


def test_a_workbook_keeps_as_text_what_it_cannot_hold(written):
    values = [2**63 - 1, Decimal("123456789012345678.91"), date(1850, 1, 2), date(2024, 2, 29)]
    table = pa.table({str(index): [value] for index, value in enumerate(values)})
    assert list(openpyxl.load_workbook(written(table, "xlsx")).active.values)[1] == (
        "9223372036854775807",
        "123456789012345678.91",
        "1850-01-02",
        datetime(2024, 2, 29),
    )


def test_rows_past_a_sheets_limit_go_on_in_the_next(written, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_ROWS", 3)
    book = openpyxl.load_workbook(written(pa.table({"n": range(5)}), "xlsx"))
    assert [[row[0] for row in s.values] for s in book] == [["n", 0, 1], ["n", 2, 3], ["n", 4]]
