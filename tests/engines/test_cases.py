"""The reference cases and the random queries of tests/cube, on each engine.

PostgreSQL gets all of them. Trino gets a few, or all with OLAPKIT_TEST_TRINO_ALL=1.
"""

import os
import runpy
import shlex
from subprocess import CompletedProcess

import pytest
import yaml
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

import olapkit
from olapkit.cli import main
from olapkit.planning import physical
from tests.cube import awkward
from tests.cube import test_random_queries as properties
from tests.engines.servers import ENGINES, fresh_schema

PROPERTIES = [name for name in vars(properties) if name.endswith("_the_reference_answer")]


def is_short(url):
    return url.startswith("trino") and not os.environ.get("OLAPKIT_TEST_TRINO_ALL")


def command(*words):
    done = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    return CompletedProcess(words, done.exit_code, done.stdout, done.stderr)


@pytest.mark.parametrize("name", ["shop", "payroll", "foodmart"])
def test_the_reference_cases(reference_data, url, name, subtests, monkeypatch):
    monkeypatch.setattr(physical, "WORTH_TUNING", 0)  # so that facts are read as large ones are
    if is_short(url) and name != "shop":
        pytest.skip("Trino gets a short set; OLAPKIT_TEST_TRINO_ALL=1 runs all")
    folder = reference_data.parent / "cases"
    fault = runpy.run_path(folder / "check")["fault"]
    listed = yaml.safe_load((folder / f"{name}.cases.yaml").read_text())
    olapkit.build(folder / listed["schema"], url).close()
    for line in listed.get("materialize", [])[: 1 if is_short(url) else None]:
        assert command("materialize", url, *shlex.split(line)).returncode == 0
    for case in listed["cases"][:: 6 if is_short(url) else 1]:
        for extra in ([], ["--no-cuboids"]):
            with subtests.test(" ".join([case["name"], *extra])):
                words = shlex.split(case["query"])
                assert not fault(case, command("query", url, *words, "--format", "json", *extra))


@pytest.fixture(scope="module", params=ENGINES)
def served(request, tmp_path_factory):
    with fresh_schema(request.param) as url:
        with olapkit.build(awkward.write(tmp_path_factory.mktemp("awkward")), url) as warehouse:
            if not is_short(url):
                levels = ["date.day", "date.week", "ship_date.month", "store.city", "channel"]
                warehouse.materialize("sales", "full", by=levels)
                warehouse.materialize("returns", budget="100%")
        with olapkit.open(url, array_memory="100MB", log_usage=False) as warehouse:
            yield url, warehouse


@pytest.mark.parametrize("name", PROPERTIES)
def test_random_queries(served, name):
    (url, warehouse), on_a_file = served, getattr(properties, name)
    if not is_short(url):
        with warehouse.snapshot():
            on_a_file(warehouse)
        return

    @settings(max_examples=3)
    @given(st.data())
    def few(data):
        on_a_file.hypothesis.inner_test(warehouse, data)

    with warehouse.snapshot():
        few()
