import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from click.testing import CliRunner

import olapkit
from olapkit import OlapError, mining
from olapkit.cli import main


def names(result):
    return {each.name for each in result.model.features}


def test_default_features_leave_out_keys_and_the_targets_relatives(galaxy):
    q = galaxy.cube("sales").slice("date.month", "2024-01")
    options = {"algorithm": "naive-bayes", "validation": "none"}
    found = names(mining.classify(q, target="product.department", **options))
    assert {"customer.segment", "store.format", "quantity"} <= found
    assert not found & {"product.family", "product.category", "product.name", "product_id"}
    assert not found & {"customer.id", "ticket_id"}
    assert "customer.age" not in names(mining.classify(q, target="customer.age_band", **options))
    cells = q.measures("revenue").by("customer.id", "customer.segment", "customer.age")
    found = names(mining.classify(cells, target="customer.segment", **options))
    assert found == {"customer.age", "revenue"}


@pytest.fixture
def towns(tmp_path):
    """Each of the towns has a namesake in the other state, and of the other kind."""
    ids = np.arange(40)
    is_big = ids % 2 == 1
    town = {"id": ids, "state": np.where(is_big, "OR", "ME"), "name": [f"t{i // 2}" for i in ids]}
    town["kind"] = pa.array(np.where(is_big, "big", "small"), mask=ids < 4)
    sales = {"line": ids, "town_id": ids, "amount": np.where(is_big, 100, 1)}
    for name, columns in {"town": town, "sales": sales}.items():
        pq.write_table(pa.table(columns), tmp_path / f"{name}.parquet")
    dimension = {"source": str(tmp_path / "town.parquet"), "key": "id", "levels": ["kind"]}
    fact = {"source": str(tmp_path / "sales.parquet"), "key": "line"}
    fact |= {"dimensions": {"town": "town_id"}, "measures": {"revenue": "sum(amount)"}}
    schema = {"dimensions": {"town": dimension | {"hierarchies": {"place": ["state", "name"]}}}}
    return olapkit.build(schema | {"facts": {"sales": fact}}, tmp_path / "towns.duckdb")


@pytest.mark.parametrize("level", ["town.id", "town.name", None])
def test_a_predicted_class_becomes_a_level(towns, level):
    q, feature = (towns.cube().by(level), "revenue") if level else (towns.cube(), "amount")
    found = mining.classify(q, target="town.kind", features=[feature], folds=2)
    assert found.metrics["unlabelled"] == 4
    assert len(found.predict(q, save_level="likely")) == 40
    totals = towns.cube().by("likely").to_arrow()
    assert [list(row.values()) for row in totals.to_pylist()] == [["big", 2000], ["small", 20]]
    with pytest.raises(OlapError, match="already"):
        found.predict(q, save_level="likely")
    assert len(found.predict(q.where("false"))) == 0


def test_the_commands_train_and_predict(tmp_path):
    old, new, model = (str(tmp_path / name) for name in ("old.csv", "new.csv", "m.model"))
    (tmp_path / "old.csv").write_text("x,y\n" + "1,a\n9,b\n" * 9)
    (tmp_path / "new.csv").write_text("x\n20\n")
    run = CliRunner().invoke
    shown = run(main, ["mine", "classify", old, "--target", "y", "--save-model", model])
    assert "x <= 1: a (9)" in shown.output
    shown = run(main, ["mine", "predict", new, "--model", model, "--format", "csv"])
    assert shown.stdout.splitlines()[1].split(",")[1:3] == ["20", "b"]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"algorithm": "svm"}, "linear"),
        ({"algorithm": "knn"}, "boosting"),
        ({"validation": "leave-one-out"}, "k-fold"),
        ({"algorithm": "c45", "kernel": "rbf"}, "svm"),
        ({"algorithm": "c45", "target": "x"}, "regression"),
        ({"algorithm": "regression"}, "c45"),
        ({"features": ["y"]}, "leave the target out"),
        ({"positive": "c"}, "a, b"),
    ],
)
def test_refusals_name_what_works(large, options, words):
    with pytest.raises(OlapError) as caught:
        mining.classify(large, **{"target": "y"} | options)
    assert words in caught.value.fix


@pytest.fixture(scope="module")
def large(cube_from):
    return cube_from({"x": np.arange(100_002), "y": ["a", "b"] * 50_001}, materialize="none")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("big = revenue > 1000", {"tickets", "cost"}),
        ("big = sum(quantity * price) > 1000", {"tickets", "cost"}),
        ("profit", {"tickets"}),
        ("cost", {"revenue", "tickets", "each"}),
        ("each", {"cost"}),
    ],
)
def test_default_features_leave_out_measures_that_share_the_targets_making(
    galaxy, target, expected
):
    cells = galaxy.cube("sales").slice("date.month", "2024-01").by("customer.id")
    cells = cells.measures(
        "revenue", "tickets", "cost", "profit", "margin", each="revenue / tickets"
    )
    assert names(mining.classify(cells, target=target, validation="none")) == expected


def test_default_features_leave_out_another_facts_part_in_the_target(galaxy):
    cells = galaxy.cube("returns").by("customer.id")
    cells = cells.measures("refunds", "refund_rate", "sales.revenue", "returned_units")
    found = mining.classify(cells, target="refund_rate", validation="none")
    assert names(found) == {"returned_units"}


def test_an_earlier_prediction_is_no_default_feature(towns):
    found = mining.classify(towns.cube(), target="town.kind", features=["amount"], folds=2)
    found.predict(towns.cube().by("town.name", "amount"), save_level="likely")
    assert "town.likely" not in names(mining.classify(towns.cube(), target="town.kind", folds=2))


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    """Twenty visits by each of 200 people, whose income says nothing of their kind."""
    folder, random, ids = tmp_path_factory.mktemp("visits"), np.random.default_rng(0), range(200)
    people = {"id": ids, "income": random.permutation(200), "kind": random.choice(["a", "b"], 200)}
    facts = {"person_id": np.repeat(ids, 20), "week": np.tile(np.arange(20), 200)}
    for name, columns in {"people": people, "visits": facts}.items():
        pq.write_table(pa.table(columns), folder / f"{name}.parquet")
    person = {"source": str(folder / "people.parquet"), "key": "id", "levels": ["id", "kind"]}
    fact = {"source": str(folder / "visits.parquet"), "dimensions": {"person": "person_id"}}
    return olapkit.build({"dimensions": {"person": person}, "facts": {"visits": fact}}).cube()


@pytest.mark.parametrize("by", [(), ("person.id", "week")])
@pytest.mark.parametrize(
    "options",
    [
        {"folds": 3},
        {"validation": "holdout"},
        {"validation": "bootstrap", "folds": 3},
        {"folds": 2, "max_rows": 0, "max_depth": 8},
    ],
)
def test_a_member_is_not_tested_on_its_own_other_rows(visits, by, options):
    q = visits.by(*by) if by else visits
    found = mining.classify(
        q, target="person.kind", features=["person.income"], algorithm="id3", **options
    )
    assert found.metrics["accuracy"] < 0.62  # chance is 0.5
    assert found.metrics["tested"] % 20 == 0
    assert "all rows of a person on one side" in found.summary
