"""Clustering's way from a cube and back into it."""

import re
from collections import Counter
from datetime import date
from pathlib import Path

import duckdb
import numpy as np
import pytest
from click.testing import CliRunner

import olapkit
from olapkit import OlapError, mining
from olapkit.cli import main

ROOT = Path(__file__).parents[3]
SHOPS = {
    "state": ["OR", "ME", "OR", "ME", "ME", None],
    "city": ["Portland", "Portland", "Salem", "Bangor", "Bangor", None],
    "month": ["a", "b", "a", "b", "a", "a"],
    "amount": [1, 100, 2, 99, 2, 10_000],
}


@pytest.fixture
def shops(cube_from):
    return cube_from(
        SHOPS, hierarchies={"place": ["state", "city"]}, measures={"total": "sum(amount)"}
    )


def column(result, name="cluster"):
    return result.to_arrow()[name].to_pylist()


@pytest.mark.parametrize("pivoted", [False, True])
def test_a_level_keeps_twins_apart_and_the_unknown_member_out(shops, pivoted):
    q = shops.by("city").measures("total")
    found = mining.cluster(q.pivot("month") if pivoted else q, k=2, scale=False, save_level="kind")
    assert column(found) == [0, 0, 1, 1, None]
    assert "Left out" in found.summary
    assert column(shops.by("kind").measures("total"), "total") == [201, 3, 10_000]
    with pytest.raises(OlapError, match="already"):
        mining.cluster(q, k=2, save_level="kind")
    mining.assign(q.pivot("month") if pivoted else q, model=found, save_level="again")
    assert column(shops.by("again").measures("total"), "total") == [201, 3, 10_000]


def test_fact_rows_are_saved_by_key_or_by_majority(cube_from):
    q = cube_from({"id": [1, 2, 3, 4], "who": [*"aaab"], "x": [0, 1, 50, 51]}, key="id")
    mining.cluster(q, features="x", k=2, save_level="own")
    mining.cluster(q, features="x", k=2, save_level="voted", of="who")
    assert q.drill_through(a="own", b="voted").to_arrow().to_pydict() == {
        "a": [0, 0, 1, 1],
        "b": [0, 0, 0, 1],
    }


def test_a_model_remembers_a_querys_own_measures(shops):
    cities = shops.by("city")
    found = mining.cluster(cities.measures(half="total / 2"), k=2)
    assert column(mining.assign(cities.slice("state", "OR"), model=found)) == [1, 1]
    redefined = cities.slice("state", "OR").measures(half="total * 60")
    assert column(mining.assign(redefined, model=found)) == [0, 0]
    named = mining.cluster(cities, features="twice = total * 2", weights={"twice": 2}, k=2)
    assert column(mining.assign(cities, model=named)) == column(found)


def test_each_cluster_has_a_line(cube_from):
    q = cube_from(
        {
            "name": [*"abcdef"],
            "spend": [10, 20, 30, 20, 900, 1100],
            "plan": ["free"] * 4 + ["paid"] * 2,
            "joined": [date(2020, 1, 1)] * 4 + [date(2020, 1, 31)] * 2,
        }
    )
    found = mining.cluster(q, k=2)
    assert set(found.clusters["description"][1].as_py().split(", ")) == {
        "high spend (1,000 against 346.7)",
        "plan paid (100% against 33%)",
        "late joined (2020-01-31 against 2020-01-11)",
    }
    assert "Passed over, as keys or names: name." in found.summary
    new = cube_from({"spend": [950], "plan": ["trial"], "joined": [date(2020, 2, 1)]})
    assert column(mining.assign(new, model=found)) == [1]


@pytest.fixture(scope="module")
def many(cube_from):
    return cube_from({"x": np.arange(40_000.0)})


@pytest.mark.parametrize(
    "settings",
    [
        *({"algorithm": name, "k": 2} for name in ("kmedoids", "agglomerative", "divisive")),
        {"algorithm": "dbscan", "radius": 1e6},
        {"algorithm": "dbscan", "distance": "mixed"},
    ],
)
def test_a_quadratic_method_on_many_rows_is_refused(many, settings):
    with pytest.raises(OlapError) as caught:
        mining.cluster(many, **settings)
    assert caught.value.code == "too-large" and "kmeans" in caught.value.fix


def test_clara_takes_many_rows(many):
    sizes = mining.cluster(many, algorithm="clara", k=2).clusters["rows"].to_pylist()
    assert sizes == pytest.approx([20_000, 20_000], rel=0.1)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"k": 6}, "at most 5"),
        ({"k": 0}, "from 1"),
        ({"radius": 1}, "dbscan"),
        ({"distance": "manhattan"}, "kmedoids"),
        ({"centres": [[1, 2]]}, "a value for amount"),
        ({"centres": [["one"]]}, "a value for amount"),
        ({"weights": {"month": 2}}, "one of the features"),
        ({"weights": {"amount": -1}}, "from 0"),
        ({"features": "month", "ordinal": {"month": ["a"]}}, "list all"),
        ({"features": "month", "algorithm": "sting"}, "dbscan"),
        ({"save_level": "kind"}, "'of'"),
    ],
)
def test_mistakes(shops, settings, words):
    with pytest.raises(OlapError) as caught:
        mining.cluster(shops, **{"features": "amount"} | settings)
    assert words in caught.value.fix


def test_the_commands(tmp_path):
    data, model = tmp_path / "points.csv", tmp_path / "points.model"
    data.write_text("x,y\n1,1\n2,1\n9,9\n")

    def run(*words):
        done = CliRunner().invoke(main, ["mine", *map(str, words), "--format", "csv"])
        assert done.exit_code == 0, done.output
        return done.stdout.split()

    fitted = run("cluster", data, "--centres", "9,9", "--centres", "0,0", "--save-model", model)
    assert fitted == ["x,y,cluster", "1,1,1", "2,1,1", "9,9,0"]
    assert run("assign", data, "--model", model) == fitted
    model.write_bytes(model.read_bytes()[:-40])
    with pytest.raises(OlapError, match="damaged"):
        mining.ClusterModel.load(model)


def test_the_tutorial(reference_data, tmp_path, monkeypatch):
    page = (ROOT / "docs" / "mining-clustering.md").read_text(encoding="utf-8")
    tutorial = page.partition("\n## Tutorial")[2].partition("\n## ")[0]
    (tmp_path / "schemas").mkdir()
    name = "schemas/online_retail.yaml"
    (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    monkeypatch.chdir(tmp_path)
    made = {}
    for code in re.findall(r"(?s)```python\n(.*?)```", tutorial):
        exec(code, made)
    assert isinstance(made["wh"], olapkit.Warehouse)
    spend = duckdb.execute(
        "SELECT CustomerID, sum(Quantity * UnitPrice) FROM read_parquet(?) GROUP BY 1",
        [str(reference_data / "online_retail.parquet")],
    ).fetchall()
    found = made["segments"]
    segment = dict(zip(column(found, "sales.customer"), column(found), strict=True))
    wanted, pivoted = Counter(), Counter()
    for customer, amount in spend:
        wanted[segment[customer]] += amount
    for cell in made["by_segment"].to_arrow().to_pylist():
        pivoted[cell["sales.segment"]] += cell["revenue"]
    assert pivoted == wanted and set(wanted) == {0, 1, 2, 3, None}
    best = max(found.clusters.to_pylist(), key=lambda each: each["spend"])
    assert best["share"] < 0.25 and wanted[best["cluster"]] > wanted.total() / 2
