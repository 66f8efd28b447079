import re
from pathlib import Path
from xml.etree import ElementTree

import duckdb
import openpyxl
import pytest
from click.testing import CliRunner

import olapkit
from olapkit.cli import main
from olapkit.errors import OlapError
from olapkit.reporting import report

ROOT = Path(__file__).parents[2]
HOSTILE = "<script>*x*</script>"
SALES = f"""sold_on,state,city,customer,amount
2024-04-01,OR,Salem,1,10.00
2025-01-02,OR,Salem,1,20.00
2025-04-03,OR,,2,5.50
2025-04-04,ME,{HOSTILE},1,1000.00
2025-04-05,ME,=1+1,3,1.00
"""


def build(folder):
    (folder / "sales.csv").write_text(SALES)
    fact = {
        "source": str(folder / "sales.csv"),
        "dimensions": {"date": "sold_on"},
        "levels": ["state", "city"],
        "measures": {
            "revenue": {"sql": "sum(amount)", "format": "$,.2f"},
            "buyers": "count(distinct customer)",
        },
    }
    schema = {"dimensions": {"date": {"calendar": {}}}, "facts": {"sales": fact}}
    return olapkit.build(schema, folder / "shop.duckdb")


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with build(tmp_path_factory.mktemp("shop")) as warehouse:
        yield warehouse


@pytest.fixture
def run(shop, tmp_path):
    def run_report(text, suffix="html", warehouse=shop, **parameters):
        source, target = tmp_path / "report.md", tmp_path / f"report.{suffix}"
        source.write_text(text, encoding="utf-8")
        report(warehouse, source, target, parameters)
        return target.read_text("utf-8") if suffix == "html" else openpyxl.load_workbook(target)

    return run_report


def block(statement, **settings):
    lines = "".join(f"--| {name}: {value}\n" for name, value in settings.items())
    return f"```sql\n{lines}{statement}\n```\n\n"


def elements(page, tag):
    """Parse each element of one kind, outside the scripts."""
    body = re.sub(r"(?s)<script.*?</script>", "", page)
    return [ElementTree.fromstring(x) for x in re.findall(rf"(?s)<{tag}\b[^>]*>.*?</{tag}>", body)]


def texts(page, tag):
    return ["".join(element.itertext()) for element in elements(page, tag)]


def table(page):
    return [[cell.text or "" for cell in row] for row in elements(page, "tr")]


def test_a_pivots_totals_come_from_the_facts_and_follow_their_members(run):
    statement = """SELECT date.year, state, city, buyers FROM sales WHERE state = 'OR'
                   GROUP BY ROLLUP (state, city), ROLLUP (date.year)"""
    assert table(run(block(statement, pivot="date.year"))) == [
        ["State", "City", "2024", "2025", "Total"],
        ["OR", "Salem", "1", "1", "1"],
        ["", "(unknown)", "", "1", "1"],
        ["", "Total", "1", "2", "2"],
        ["Total", "", "1", "2", "2"],
    ]


def test_ordering_by_a_measure_ranks_each_group_by_its_total(run):
    statement = "SELECT state, city, revenue FROM sales GROUP BY ROLLUP (1, 2) ORDER BY revenue"
    assert table(run(block(statement)))[1:] == [
        ["OR", "(unknown)", "$5.50"],
        ["", "Salem", "$30.00"],
        ["", "Total", "$35.50"],
        ["ME", "=1+1", "$1.00"],
        ["", HOSTILE, "$1,000.00"],
        ["", "Total", "$1,001.00"],
        ["Total", "", "$1,036.50"],
    ]


@pytest.mark.parametrize(
    ("column", "order", "header"),
    [
        ("date.month_name", "", ["January", "April"]),
        ("date.month", "ORDER BY state, date.month DESC", ["2025-04", "2025-01", "2024-04"]),
    ],
)
def test_a_pivots_columns_have_their_own_order_or_the_querys(run, column, order, header):
    statement = f"SELECT state, {column}, revenue FROM sales GROUP BY ALL {order}"
    assert table(run(block(statement, pivot=column)))[0] == ["State", *header]


def test_parameters_reach_the_sql_the_text_and_the_figures(run):
    text = "---\ntitle: Year {{ year }}\nparameters: {year: 2024, state: {type: text}}\n---\n"
    text += "Sold {{ sums.revenue }}, about {{sums.revenue: $.1s}}. `{{ code }}`\n\n"
    text += block(
        """SELECT revenue, growth(revenue, year) AS revenue_growth, buyers
           FROM sales WHERE date.year = $year AND state = $state""",
        show="figures",
        name="sums",
    )
    page = run(text, year="2025", state="OR")
    assert texts(page, "h1") == ["Year 2025"]
    assert texts(page, "p") == ["Sold $25.50, about $30. {{ code }}"]
    assert texts(page, "dt") == ["Revenue", "Buyers"]
    assert texts(page, "dd") == ["$25.50", "▲ +155.0%", "2"]
    assert "end on 2025-04-05" in texts(page, "small")[0]
    assert texts(run(text, state="' OR ''='"), "dd") == ["\N{EN DASH}", "0"]


def test_a_sentence_about_no_row_is_left_out(run):
    text = "Kept.\n\n- The worst was {{ loss.city }}.\n\n"
    text += block(
        "SELECT city FROM sales GROUP BY ALL HAVING revenue < 0", name="loss", show="none"
    )
    assert (texts(run(text), "p"), texts(run(text), "li")) == (["Kept."], [""])
    assert list(run(text, "xlsx").active.values) == [("Kept.", None, None, None, None)]


def test_members_and_markup_stay_text(run):
    text = "<b>{{ top.city }}</b>\n\n" + block(
        "SELECT city, revenue FROM sales GROUP BY ALL ORDER BY revenue DESC",
        name="top",
        show="bar",
        title='"{{ top.city }}"',
    )
    page = run(text)
    assert (texts(page, "p"), texts(page, "figcaption")) == ([f"<b>{HOSTILE}</b>"], [HOSTILE])
    assert HOSTILE not in page
    cells = [cell for sheet in run(text, "xlsx") for row in sheet.rows for cell in row]
    assert {HOSTILE, "=1+1"} <= {cell.value for cell in cells}
    assert "f" not in {cell.data_type for cell in cells}


@pytest.mark.parametrize("suffix", ["html", "xlsx"])
@pytest.mark.parametrize("condition", ["true", "state = 'none'"])
def test_every_way_to_show_a_result_works_with_and_without_rows(run, suffix, condition):
    statement = (
        f"SELECT date.month, state, revenue, buyers FROM sales WHERE {condition} GROUP BY ALL"
    )
    kinds = ["table", "chart", "line", "area", "bar", "column", "stacked", "heatmap", "scatter"]
    result = run("".join(block(statement, show=kind) for kind in kinds), suffix)
    count = result.count("<figure>") if suffix == "html" else len(result.sheetnames) - 1
    assert count == len(kinds)


def test_a_workbook_has_real_numbers(run):
    text = block("SELECT revenue FROM sales", show="figures")
    text += block("SELECT state, revenue FROM sales GROUP BY ALL", title="A/B states?")
    summary, states = run(text, "xlsx")
    assert next(summary.values)[:2] == ("Revenue", 1036.5)
    assert list(states.values)[1:] == [("State", "Revenue"), ("ME", 1001), ("OR", 35.5)]
    assert (states["B3"].number_format, states.freeze_panes) == (r"\$#,##0.00", "B3")


def test_a_load_between_two_blocks_is_not_seen(run, tmp_path, monkeypatch):
    more = tmp_path / "more.csv"
    more.write_text("sold_on,state,city,customer,amount\n2025-05-01,WA,Kent,4,7.00\n")
    with build(tmp_path) as reader, olapkit.open(tmp_path / "shop.duckdb") as writer:

        def load_first(*arguments, sql=reader.sql):
            writer.load("sales", more)
            return sql(*arguments)

        monkeypatch.setattr(reader, "sql", load_first)
        text = block("SELECT revenue FROM sales", show="figures") * 2
        assert texts(run(text, warehouse=reader), "dd") == ["$1,036.50"] * 2
        assert texts(run(text, warehouse=reader), "dd") == ["$1,043.50"] * 2


def test_a_setting_finds_its_column_in_any_letter_case(run):
    page = run(block("SELECT 'OR' AS State, 1 AS n", labels="{sales.state: Where}"))
    assert table(page) == [["Where", "N"], ["OR", "1"]]


def test_an_image_goes_into_the_page(run, tmp_path):
    (tmp_path / "our logo.png").write_bytes(b"png")
    assert 'src="data:image/png;base64,cG5n"' in run("![Logo](<our logo.png>)")


NESTED_TOTALS = "SELECT * FROM (SELECT state, revenue FROM sales GROUP BY ROLLUP (state))"
BY_CITY = "SELECT state, city, revenue FROM sales GROUP BY ALL"


@pytest.mark.parametrize(
    ("text", "code", "line"),
    [
        ("\n" + block("SELECT 1", shw="table"), "unknown-key", 3),
        ("---\nformats:\n  a: money\n---\n", "bad-format", 3),
        ("---\nparameters:\n  a:\n---\n", "missing-parameter", 3),
        ("---\nparameters:\n  a: 2025-02-30\n---\n", "bad-parameter", 3),
        ("---\ntitle: x\n---\nOne\ntwo {{ nothing }}", "unknown-value", 5),
        ("\n", "bad-report", None),
        (block("SELECT $year"), "unknown-parameter", 1),
        (block("DROP TABLE sales"), "bad-sql", 1),
        (block(BY_CITY, pivot="town"), "unknown-column", 1),
        (block(BY_CITY, show="figures"), "bad-block", 1),
        (block(BY_CITY, pivot="state", rows="[]"), "ambiguous-pivot", 1),
        (block(NESTED_TOTALS), "unmarked-totals", 1),
        (block("SELECT 1", name="a") * 2, "repeated-key", 6),
        ("\n![](https://example.com/a.png)", "bad-image", 2),
        ("![](a%00.png)", "bad-image", 1),
        (f"![]({'a' * 300}.png)", "bad-image", 1),
    ],
)
def test_a_mistake_names_its_line_and_writes_nothing(run, tmp_path, text, code, line):
    with pytest.raises(OlapError) as caught:
        run(text)
    assert (caught.value.code, caught.value.place.line) == (code, line)
    assert [path.name for path in tmp_path.iterdir()] == ["report.md"]


def test_mistakes_are_reported_together(run):
    with pytest.raises(OlapError) as caught:
        run(block("SELECT revenu FROM sales") + block("SELECT revenue FROM sale"))
    assert [mistake.place.line for mistake in caught.value.mistakes] == [1, 5]


def test_the_sample_report_agrees_with_plain_sql_and_finds_the_planted_fall(tmp_path):
    target, source = tmp_path / "sales.html", ROOT / "sample_data/sales_report.md"
    arguments = ["report", ROOT / "schemas/galaxy.yaml", source, "--set", "year=2025", "-o", target]
    assert CliRunner().invoke(main, list(map(str, arguments))).exit_code == 0
    page = target.read_text("utf-8")
    sums = f"select sum(quantity * price) as r from '{ROOT}/sample_data/sales/2025.parquet'"
    revenue = duckdb.connect().sql(sums).to_arrow_table()["r"][0].as_py()
    assert texts(page, "dd")[0] == f"${revenue:,.0f}"
    assert ["Coffee", "West", "September"] in [row[:3] for row in table(page)]
    assert not re.search(r"<(script|link|img)[^>]* (src|href)=", page[page.index("</head>") :])


@pytest.mark.parametrize(
    ("labels", "keys", "last"),
    [
        ("date.year, state", "year, state", ["Total", "", "$1,036.50"]),
        ("upper(city) AS town", "city", ["Total", "$1,036.50"]),
        ("upper(city) AS city", "city", ["Total", "$1,036.50"]),
        ("upper(city) AS town", "town", ["Total", "$1,036.50"]),
        ("state, lower(state) AS small", "1", ["Total", "", "$1,036.50"]),
        ("state, 'x' AS tag, city", "state, city", ["Total", "", "x", "$1,036.50"]),
        ("state, min(date.day)", "state", ["Total", "2024-04-01", "$1,036.50"]),
    ],
)
def test_a_total_is_labelled_however_its_keys_are_spelt(run, labels, keys, last):
    statement = f"SELECT {labels}, revenue FROM sales GROUP BY ROLLUP ({keys})"
    assert table(run(block(statement)))[-1] == last


def test_a_row_is_no_total_of_a_level_that_it_keeps(run):
    statement = "SELECT state, date.year, revenue FROM sales GROUP BY ROLLUP (1, 2)"
    rows = table(run(block(statement, rows="[state]")))
    assert [row[0] for row in rows[1:]] == ["ME", "ME", "OR", "OR", "OR", "Total"]


def test_an_amount_named_growth_is_no_percentage(run):
    assert table(run(block("SELECT revenue - 1000 AS growth FROM sales")))[1] == ["36.50"]
