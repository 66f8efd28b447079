"""Reading schemas, and the file that they are built into."""

import duckdb
import pytest

import olapkit
from olapkit.schema.parse import parse_budget
from tests.cube.checks import refused, rows

SALES = "day,shop,amount;2025-01-01,a,1.50;2025-02-01,b,2.25"
PLAIN = "facts: {sales: {source: sales.csv, measures: {total: sum(amount)}}}"


def places(raised):
    return [(each.place.line, each.code) for each in raised.value.mistakes]


def test_mistakes_are_reported_together_with_their_lines(make):
    schema = """\
        dimensions:
          date: {calendar: {fiscal_year_start: 13}}
          shop: {source: shops.csv}
        facts:
          sales:
            source: sales.csv
            dimensions: {dat: day}
            mesures: {}
            measures:
              total: sum(amount
              count: count(*)
              count: count(amount)
    """
    with refused("bad-value", "schema.yaml:8:", "write 'measures'", "write 'date'") as raised:
        make(schema, sales=SALES)
    assert places(raised) == [
        (2, "bad-value"),
        (3, "missing-key"),
        (7, "unknown-dimension"),
        (8, "unknown-key"),
        (10, "bad-expression"),
        (12, "repeated-key"),
    ]


def test_mistakes_in_measures_are_reported_together_and_nothing_is_written(make, tmp_path):
    schema = """\
        facts:
          sales:
            source: sales.csv
            measures:
              total: sum(amont)
              bare: amount
              loop: loop + 1
              words: sum(shop)
    """
    with refused("unknown-level", "write 'amount'", "max(amount)") as raised:
        make(schema, sales=SALES)
    assert places(raised) == [
        (5, "unknown-level"),
        (6, "unknown-measure"),
        (7, "measure-cycle"),
        (8, "bad-sql"),
    ]
    assert not list(tmp_path.glob("*w.duckdb")) + list(tmp_path.glob("*.draft"))


@pytest.mark.parametrize(
    "text",
    [
        "facts: " + "[" * 5000,
        "a: &a [x, x, x, x, x, x, x, x, x, x]\n"
        + "".join(
            f"{b}: &{b} [{', '.join(['*' + a] * 10)}]\n"
            for a, b in zip("abcdefgh", "bcdefghi", strict=True)
        ),
        "a: &a [*a]",
        "#" * 2_000_000,
    ],
    ids=["deep", "aliases", "loop", "long"],
)
def test_a_schema_past_the_limits_is_refused(make, text):
    with refused("too-large"):
        make(text)


def test_names_that_yaml_would_read_as_other_types_stay_names(make):
    schema = "facts: {sales: {source: sales.csv, levels: [no, 010], measures: {on: count(*)}}}"
    sales = make(schema, sales="no,010,n;x,y,1").cube()
    assert sales.by("no", "010").to_arrow().to_pylist() == [
        {"sales.no": "x", "sales.010": "y", "on": 1}
    ]


@pytest.mark.parametrize(
    ("text", "size"), [("25%", 50), ("0.1", 20), ("3kB", 3000), ("1 MiB", 2**20), ("7", 7)]
)
def test_a_budget_is_a_size_or_a_share(text, size):
    assert parse_budget(text, 200) == size


def test_the_file_alone_is_enough_for_olapkit_and_for_any_client(make, tmp_path):
    sql = make(PLAIN, sales=SALES).cube().by("shop").to_sql()
    moved = (tmp_path / "w.duckdb").rename(tmp_path / "moved.duckdb")
    for source in ("sales.csv", "schema.yaml"):
        (tmp_path / source).unlink()
    with duckdb.connect(moved, read_only=True) as client:
        assert client.sql(sql).fetchall() == [("a", 1.5), ("b", 2.25)]
    assert rows(olapkit.open(moved).cube()) == [[3.75]]


def test_a_newer_format_is_refused(make, tmp_path):
    make(PLAIN, sales=SALES).close()
    with duckdb.connect(tmp_path / "w.duckdb") as client:
        client.execute("UPDATE _olapkit.catalog SET value = '99' WHERE key = 'format'")
    for attempt in (lambda: olapkit.open(tmp_path / "w.duckdb"), lambda: make(PLAIN)):
        with refused("newer-format", "99", "upgrade"):
            attempt()


@pytest.mark.parametrize("kind", ["text", "empty", "duckdb"])
def test_another_file_is_never_overwritten(make, tmp_path, kind):
    target = tmp_path / "w.duckdb"
    if kind == "duckdb":
        duckdb.connect(target).execute("CREATE TABLE sales AS SELECT 1").close()
    else:
        target.write_text("notes" * 9000 * (kind == "text"))
    before = target.read_bytes()
    with refused("not-a-warehouse"):
        make(PLAIN, sales=SALES)
    assert target.read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        "(select count(*) from read_csv('sales.csv'))",
        "max(shop in (from 'sales.csv'))",
        "max(current_setting('temp_directory'))",
        "count(*); drop table sales",
        "max(columns(*))",
    ],
)
def test_an_expression_only_computes(make, text):
    with pytest.raises(olapkit.OlapError, match=r"(unsafe|bad)-expression"):
        make(PLAIN, sales=SALES).cube().measures(x=text).to_arrow()


def test_a_warehouse_from_someone_else_cannot_read_files(make, tmp_path):
    make(PLAIN, sales=SALES).close()
    with duckdb.connect(tmp_path / "w.duckdb") as client:
        client.execute(
            f"CREATE MACRO peek() AS (SELECT content FROM read_text('{tmp_path}/sales.csv'))"
        )
    with refused("bad-sql", "disabled"):
        olapkit.open(tmp_path / "w.duckdb").cube().measures(x="max(peek())").to_arrow()


def test_a_url_that_became_a_key_does_not_show_its_password(make):
    with refused("unknown-key", "@host/db") as raised:
        make("facts: {t: {source: {path: t.csv, url:postgresql://me:secret@host/db}}}")
    assert "secret" not in str(raised.value)
