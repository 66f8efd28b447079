from pathlib import Path

import pytest
from click.testing import CliRunner

import olapkit
from olapkit.cli import main

SCHEMA = """
dimensions:
  date: {calendar: {}}
  store: {source: stores.csv, key: id, hierarchies: {geography: [state, city]}}
facts:
  sales:
    source: sales.csv
    dimensions: {date: day, store: id}
    levels: [channel]
    measures: {revenue: sum(amount), tickets: count(*)}
  returns:
    source: returns.csv
    dimensions: {store: id}
    measures: {refunds: sum(amount)}
"""
FILES = {
    "schema.yaml": SCHEMA,
    "stores.csv": "id,state,city\n1,ME,Portland\n2,OR,Portland\n"
    '3,OR,"O\'Hare, East"\n4,WA,A\x1b[2JB\n',
    "sales.csv": "day,id,channel,amount\n2024-01-05,1,web,1\n2024-05-01,2,shop,20\n"
    "2025-02-01,3,web,300\n2025-02-02,4,web,4000\n2025-03-01,,shop,50000\n",
    "returns.csv": "id,amount\n2,7\n",
}


@pytest.fixture(scope="session")
def shop(tmp_path_factory) -> Path:
    folder = tmp_path_factory.mktemp("shell")
    for name, text in FILES.items():
        (folder / name).write_text(text)
    olapkit.build(folder / "schema.yaml", folder / "shop.duckdb").close()
    return folder / "shop.duckdb"


@pytest.fixture
def script(shop):
    def run(*lines):
        arguments = ["shell", str(shop)]
        return CliRunner().invoke(main, arguments, input="\n".join(lines), catch_exceptions=False)

    return run
