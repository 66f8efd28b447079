from textwrap import dedent

import pytest
from click.testing import CliRunner

import olapkit
from olapkit.cli import main
from tests.cube import awkward


@pytest.fixture(scope="session")
def awkward_file(tmp_path_factory):
    folder = tmp_path_factory.mktemp("awkward")
    with olapkit.build(awkward.write(folder), folder / "awkward.duckdb") as warehouse:
        levels = ["date.day", "date.week", "ship_date.month", "store.city", "channel"]
        warehouse.materialize("sales", "full", by=levels)
        warehouse.materialize("returns", budget="100%")
    return folder / "awkward.duckdb"


@pytest.fixture(scope="session")
def warehouse(awkward_file):
    with olapkit.open(awkward_file, array_memory="100MB", log_usage=False) as opened:
        yield opened


@pytest.fixture
def make(tmp_path):
    """Build a warehouse from a schema's text, and CSV files given as lines or split by `;`."""

    def build(schema, **files):
        for name, text in files.items():
            lines = dedent(text).strip().replace(";", "\n")
            (tmp_path / f"{name}.csv").write_text(lines + "\n")
        (tmp_path / "schema.yaml").write_text(dedent(schema))
        return olapkit.build(tmp_path / "schema.yaml", tmp_path / "w.duckdb")

    return build


@pytest.fixture
def cli():
    return lambda *words: CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
