from pathlib import Path

import duckdb
import pytest

import olapkit

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def retail_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "retail.duckdb"
    with olapkit.build(ROOT / "schemas/galaxy.yaml", path) as warehouse:
        levels = ["date.month", "date.month_name", "store.city", "channel"]
        warehouse.materialize("sales", "full", by=levels, measures=["revenue", "units", "margin"])
    return path


@pytest.fixture(scope="session")
def retail(retail_file):
    with olapkit.open(retail_file, log_usage=False, array_memory="100MB") as warehouse:
        yield warehouse


@pytest.fixture(scope="session")
def plain():
    """The sample's files in DuckDB alone: `f` has one row for each sale."""
    data, connection = ROOT / "sample_data", duckdb.connect()
    connection.execute(f"""
        CREATE TABLE stores AS FROM '{data}/stores.csv';
        CREATE TABLE products AS FROM '{data}/products.csv';
        CREATE TABLE r AS FROM '{data}/returns.csv' JOIN stores USING (store_id);
        CREATE TABLE f AS
        SELECT *, quantity * price AS amount, year(sold_on) AS year,
               strftime(sold_on, '%Y-%m') AS month, monthname(sold_on) AS month_name
        FROM '{data}/sales/*.parquet' JOIN stores USING (store_id)
        JOIN (SELECT product_id, family, product_name FROM products) USING (product_id)
        LEFT JOIN (SELECT customer_id, segment FROM '{data}/customers.csv') USING (customer_id)
    """)
    return connection
