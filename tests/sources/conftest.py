from dataclasses import dataclass

import duckdb
import pytest

from olapkit.errors import OlapError
from olapkit.loading.sources import delimited, expand, stage
from olapkit.schema.document import from_plain
from olapkit.schema.sources import parse_sources


@dataclass
class Table:
    types: dict
    rows: list
    lines: list
    misfits: list
    notes: tuple

    def column(self, name):
        return [row[list(self.types).index(name)] for row in self.rows]


class Reader:
    """Stages sources inside an open transaction, and gives every value as text."""

    def __init__(self, folder):
        self.folder = folder
        self.connection = duckdb.connect()
        self.connection.execute("SET GLOBAL TimeZone = 'UTC'")

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)

    def inputs(self, source):
        node = from_plain(source)
        sources = parse_sources(node)
        node.mistakes.raise_any()
        return [input_ for each in sources for input_ in expand(each, self.folder)]

    def stage(self, inputs, **options):
        self.connection.execute("BEGIN")
        try:
            with stage(self.connection, inputs, **options) as staged:
                assert dict(self._types(staged)) == staged.columns
                select = f"SELECT COLUMNS(*)::VARCHAR FROM ({staged.select} ORDER BY _input, _row)"
                rows = self.connection.execute(select).fetchall()
                lines = [staged.place(int(row[-2]), int(row[-1])).line for row in rows]
                misfits = self.connection.sql(staged.misfits).fetchall() if staged.misfits else []
                values = [row[:-2] for row in rows]
                return Table(staged.columns, values, lines, misfits, staged.notes)
        finally:
            self.connection.execute("SELECT 'the transaction is alive'; COMMIT")

    def source(self, source, **options):
        return self.stage(self.inputs(source), **options)

    def text(self, content, settings=None, name="data.csv", **options):
        self.write(name, content)
        return self.source({"path": name, **(settings or {})}, **options)

    def refusal(self, *arguments, **options):
        with pytest.raises(OlapError) as caught:
            self.text(*arguments, **options)
        return caught.value

    def _types(self, staged):
        described = self.connection.execute(f"DESCRIBE {staged.select}").fetchall()
        return [row[:2] for row in described[:-2]]


@pytest.fixture(scope="session")
def shared_reader():
    reader = Reader(None)
    yield reader
    reader.connection.close()


@pytest.fixture
def read(shared_reader, tmp_path):
    shared_reader.folder = tmp_path
    return shared_reader


@pytest.fixture(params=["python", "duckdb"])
def each_parser(request, monkeypatch):
    """Runs a test through both CSV parsers, whatever the file's size."""
    monkeypatch.setattr(delimited, "SMALL_BYTES", 0 if request.param == "duckdb" else 2**62)
