"""The sample data, the schemas over it, and the demo."""

import runpy
from collections import Counter
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import olapkit
from olapkit.cli import main

ROOT = Path(__file__).parents[1]
SAMPLE, SCHEMAS = ROOT / "sample_data", ROOT / "schemas"
LINES = f"""'{SAMPLE}/sales/*.parquet'
    join '{SAMPLE}/stores.csv' using (store_id) join '{SAMPLE}/products.csv' using (product_id)"""


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def plain_sql(statement):
    return rows(duckdb.connect().sql(statement).to_arrow_table())


@pytest.fixture(scope="module")
def galaxy(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "retail.duckdb"
    with olapkit.build(SCHEMAS / "galaxy.yaml", path) as warehouse:
        yield warehouse


def test_the_script_writes_the_files_that_are_kept(tmp_path):
    script = runpy.run_path(str(SAMPLE / "generate.py"))
    for name, table in script["make_tables"]().items():
        script["save"](table, tmp_path / name)
        read = pq.read_table if name.endswith(".parquet") else Path.read_text
        assert read(tmp_path / name) == read(SAMPLE / name), name


def test_the_logs_script_writes_the_log_that_is_kept():
    script = runpy.run_path(str(SAMPLE / "clickstream/generate.py"))
    assert "".join(script["make_lines"]()) == (SAMPLE / "clickstream/access.log").read_text()


def test_the_clickstream_counts_the_lines_of_the_log():
    expected = Counter()
    for line in (SAMPLE / "clickstream/access.log").read_text().splitlines():
        fields = line.split()
        folders = fields[6].split("/")[1:-1]
        expected[folders[0] if folders else "(top)", int(fields[8])] += 1
    with olapkit.build(SCHEMAS / "clickstream.yaml") as warehouse:
        query = warehouse.cube("clicks").measures("requests").by("page.section", "status")
        assert {row[:2]: row[2] for row in rows(query.to_arrow())} == expected


def test_the_planted_fall_is_coffees_worst_month_in_any_region():
    falls = plain_sql(f"""
        select region, category, strftime(sold_on, '%Y-%m') as month, sum(quantity * price) as sold,
               sold / median(sold) over (partition by region, category) as ratio
        from {LINES} where category = 'Coffee' group by region, category, month
        order by ratio limit 1""")
    assert falls[0][:3] == ("West", "Coffee", "2025-09")
    assert falls[0][-1] < 0.2


@pytest.mark.parametrize("name", ["star", "snowflake", "galaxy"])
def test_each_schema_gives_the_sales_of_plain_sql(name, tmp_path):
    with olapkit.build(SCHEMAS / f"{name}.yaml", tmp_path / "w.duckdb") as warehouse:
        query = warehouse.cube("sales").measures("revenue", "profit", "tickets")
        answer = rows(query.by("store.city", "product.department").to_arrow())
    assert answer == plain_sql(f"""
        select region, state, city, family, department, sum(quantity * price),
               sum(quantity * (price - cost)), count(distinct ticket_id)
        from {LINES} group by all order by all""")


@pytest.mark.parametrize(
    ("file", "measure", "column", "condition"),
    [
        ("shipping.parquet", "freight", "freight", "year(shipped_on) = 2024"),
        ("stock.parquet", "on_hand", "quantity", "counted_on = '2024-12-31'"),
        ("returns.csv", "returned_units", "quantity", "year(returned_on) = 2024"),
        ("budget.csv", "target", "amount", "year(starts_on) = 2024"),
        ("subscriptions.csv", "mrr", "amount", "billed_on = '2024-12-01'"),
    ],
)
def test_the_galaxys_other_cubes_match_plain_sql(galaxy, file, measure, column, condition):
    answer = galaxy.cube(Path(file).stem).measures(measure).slice("date.year", 2024).to_arrow()
    assert rows(answer) == plain_sql(
        f"select sum({column}) from '{SAMPLE / file}' where {condition}"
    )


def test_online_retails_monthly_pivot_by_country_matches_plain_sql(reference_data, tmp_path):
    with olapkit.build(SCHEMAS / "online_retail.yaml", tmp_path / "w.duckdb") as warehouse:
        query = warehouse.cube("sales").measures("revenue", "customers")
        answer = rows(query.by("country").pivot("date.month").to_arrow())
    assert answer == plain_sql(f"""
        select Country, strftime(InvoiceDate, '%Y-%m'), sum(Quantity * UnitPrice),
               count(distinct CustomerID)
        from '{reference_data}/online_retail.parquet' group by all order by all""")


def test_the_demo_shows_a_pivot_and_keeps_the_users_changes(tmp_path):
    ((revenue,),) = plain_sql(f"select sum(quantity * price) from {LINES}")
    first = CliRunner().invoke(main, ["demo", str(tmp_path / "demo")])
    assert f"${revenue:,.2f}" in first.stdout
    assert CliRunner().invoke(main, ["demo", str(tmp_path / "demo")]).stdout == first.stdout

    olapkit.build(tmp_path / "demo/schemas/clickstream.yaml").close()

    schema = tmp_path / "demo/schemas/galaxy.yaml"
    schema.write_text("mine")
    assert CliRunner().invoke(main, ["demo", str(tmp_path / "demo")]).exit_code != 0
    assert schema.read_text() == "mine"
