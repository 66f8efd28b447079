"""HTTP and Python give one answer to each case, and it is the published one."""

import json
import shlex
from decimal import Decimal

import pyarrow as pa
import pytest
import yaml
from click.testing import CliRunner

import olapkit
from olapkit.cli import main, options
from olapkit.cli.query import command

RENAMED = {"measures": "measure", "slices": "slice"}


def in_json(parameters):
    """The options of `olapkit query` as a request's fields."""
    given = {name: value for name, value in parameters.items() if value}
    dices = (text.split("=", 1) for text in given.pop("dices", ()))
    filters = [{"level": level, "members": values.split(",")} for level, values in dices]
    return {RENAMED.get(name, name): value for name, value in given.items()} | {"filter": filters}


def assert_published(rows, case):
    places = [case.get("decimals", {}).get(name, 6) for name in case["columns"]]
    left = [[row[name] for name in case["columns"]] for row in rows]
    for row in case["rows"]:
        wanted = [
            pytest.approx(value, abs=0.5001 * 10**-digits) if isinstance(value, float) else value
            for value, digits in zip(row, places, strict=True)
        ]
        assert wanted in (left[:1] if case.get("ordered") else left), case["name"]
        left.remove(wanted)
    assert left == [], case["name"]


def comparable(rows):
    """Floats may differ in their last digits; nothing else may."""
    return [
        {
            name: pytest.approx(v, rel=1e-12) if isinstance(v, float) else v
            for name, v in row.items()
        }
        for row in rows
    ]


@pytest.mark.parametrize("name", ["shop", "foodmart", "payroll"])
def test_http_agrees_with_python(name, reference_data, serve, tmp_path):
    file, db = reference_data.parent / "cases" / f"{name}.cases.yaml", str(tmp_path / "w.duckdb")
    spec = yaml.safe_load(file.read_text(encoding="utf-8"))
    warehouse = olapkit.build(file.parent / spec["schema"], db)
    for line in spec["materialize"]:
        assert CliRunner().invoke(main, ["materialize", db, *shlex.split(line)]).exit_code == 0
    client = serve(warehouse)
    assert spec["cases"]
    for case in spec["cases"]:
        parameters = command.make_context("query", [db, *shlex.split(case["query"])]).params
        del parameters["db"]
        body = in_json(parameters)
        in_url = body | {"filter": [json.dumps(each) for each in body["filter"]]}
        as_json = client.get("api/query", params=in_url)
        if "refused" in case:
            assert as_json.status_code == 400, case["name"]
            assert all(word in as_json.text for word in case["refused"]), case["name"]
            continue
        assert_published(as_json.json(), case)
        python = options.build_query(warehouse, parameters.pop("cube"), parameters).to_arrow()
        for cuboids in (True, False):
            stream = client.post("api/query", json=body | {"format": "arrow", "cuboids": cuboids})
            assert stream.status_code == 200, stream.text
            table = pa.ipc.open_stream(stream.content).read_all()
            assert table.schema == python.schema, case["name"]
            assert table.to_pylist() == comparable(python.to_pylist()), case["name"]
        for exact, row in zip(as_json.json(parse_float=Decimal), python.to_pylist(), strict=True):
            assert all(exact[n] == v for n, v in row.items() if isinstance(v, int | Decimal))
