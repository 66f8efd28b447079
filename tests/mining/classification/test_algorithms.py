import itertools
import zipfile
from datetime import date, timedelta

import numpy as np
import pyarrow as pa
import pytest
from sklearn.naive_bayes import GaussianNB

import olapkit
from olapkit import OlapError, mining
from olapkit.mining import Classifier

FLOORS = dict.fromkeys(["id3", "c45", "cn2", "ripper", "svm", "mlp", "knn"], 0.8)
FLOORS |= dict.fromkeys(["random-forest", "boosting"], 0.85)
FLOORS |= dict.fromkeys(["naive-bayes", "logistic", "bayesian-network"], 0.66)


@pytest.mark.parametrize("algorithm", FLOORS)
def test_each_algorithm_learns_and_survives_a_file(q, rows, algorithm, tmp_path):
    options = {"trees": 10} if algorithm == "random-forest" else {}
    path = tmp_path / "saved.model"
    found = mining.classify(
        q, target="label", algorithm=algorithm, folds=2, save_model=path, **options
    )
    assert found.metrics["accuracy"] > FLOORS[algorithm]
    assert (found.metrics["rows"], found.metrics["unlabelled"]) == (593, 7)
    ours, loaded = found.model.predict(rows), mining.predict(q, model=path).table
    assert loaded["p_yes"].to_pylist() == pytest.approx(ours["p_yes"].to_pylist())
    odd = Classifier.load(path).predict([{"colour": "unseen", "a": 1e9}, {}])
    assert np.add(odd["p_yes"], odd["p_no"]) == pytest.approx(1)


@pytest.mark.parametrize("algorithm", ["regression", "svm", "mlp", "knn", "boosting"])
def test_a_numeric_target_is_regressed(cube_from, algorithm):
    x = np.random.default_rng(0).normal(size=200)
    q = cube_from({"x": x, "y": 1000 * x + 5000})
    found = mining.classify(q, target="y", algorithm=algorithm, folds=3)
    assert found.metrics["r2"] > 0.85
    if algorithm == "regression":
        assert found.coefficients().table["coefficient"].to_pylist() == pytest.approx([5000, 1000])


@pytest.mark.parametrize("algorithm", ["id3", "c45"])
def test_the_engine_counts_the_same_tree(q, rows, algorithm):
    rows = rows.slice(7)
    options = {"target": "label", "algorithm": algorithm, "validation": "none", "max_depth": 4}
    ours, engine = (mining.classify(q, max_rows=n, **options).model.learned for n in (1000, 0))
    assert ours.feature.tolist() == engine.feature.tolist()
    np.testing.assert_allclose(ours.counts, engine.counts, atol=1e-9)
    np.testing.assert_allclose(ours.predict(rows), engine.predict(rows), atol=1e-9)


def test_the_engine_tests_each_row_once(q, rows):
    options = {"target": "label", "algorithm": "naive-bayes", "folds": 3}
    ours, engine = (mining.classify(q, max_rows=n, **options) for n in (1000, 0))
    assert engine.metrics["tested"] == 593
    assert engine.importance().table["feature"][0].as_py() == "a"
    np.testing.assert_allclose(*(each.model.predict(rows)["p_no"] for each in (ours, engine)))


def test_naive_bayes_on_numbers_is_that_of_scikit_learn(cube_from):
    x, y = np.random.default_rng(1).normal(size=(90, 2)), np.arange(90) % 3
    columns = {"a": x[:, 0] + y, "b": x[:, 1] * (y + 1)}
    found = mining.classify(cube_from(columns | {"y": y}), target="y", algorithm="naive-bayes")
    x = np.column_stack(list(columns.values()))
    expected = GaussianNB().fit(x, y).predict_proba(x)[:, 2]
    np.testing.assert_allclose(found.model.predict(columns)["p_2"], expected, atol=1e-6)


def test_c45_gives_the_published_tree_of_the_votes(reference_data):
    q = olapkit.open(reference_data / "uci" / "vote.csv").cube()
    lines = mining.classify(q, target="party", validation="none").tree().splitlines()
    assert lines[0] == "physician-fee-freeze = n: democrat (253.4/3.7)"
    assert len(lines) == 10


def test_pruning_before_and_after(q):
    def size(**options):
        found = mining.classify(q, target="label", validation="none", **options)
        return len(found.rules())

    assert size(max_depth=1) == 2 < size() < size(prune=False, min_leaf=1)
    assert size(min_gain=0.9) == size(min_leaf=400) == 1


def test_dates_have_thresholds(cube_from):
    days = [date(2024, 1, 1) + timedelta(at) for at in range(60)]
    found = mining.classify(cube_from({"day": days, "m": [d.month for d in days]}), target="m")
    assert found.tree().splitlines()[0] == "day <= 2024-01-31: 1 (31)"
    assert found.model.predict({"day": "2024-02-10"})["prediction"].to_pylist() == [2]


def test_inference_agrees_with_enumeration(cube_from):
    random = np.random.default_rng(2)
    a, b = random.integers(0, 2, 400), random.integers(0, 3, 400)
    c = (a + b + random.integers(0, 2, 400) * random.integers(0, 4, 400)) % 4
    q = cube_from({"a": a.astype(str), "b": b.astype(str), "c": c.astype(str)})
    options = {"algorithm": "bayesian-network", "smoothing": 0, "validation": "none"}
    found = mining.classify(q, target="a", structure=["a -> c", "b -> c"], **options)
    joint = np.zeros(2)
    for i, j in itertools.product(range(2), range(3)):
        joint[i] += np.mean(a == i) * np.mean(b == j) * np.mean(c[(a == i) & (b == j)] == 1)
    expected = joint / joint.sum()
    assert found.infer("a", {"c": "1"}).table["probability"].to_pylist() == pytest.approx(expected)
    assert found.model.predict({"c": "1"})["p_1"][0].as_py() == pytest.approx(expected[1])
    assert len(mining.classify(q, target="a", **options).arcs()) >= 2
    with pytest.raises(OlapError, match="cycle"):
        mining.classify(q, target="a", structure=["a -> c -> a"], **options)


@pytest.mark.parametrize("algorithm", FLOORS)
def test_tiny_tables_with_empty_columns_and_lone_classes(cube_from, algorithm):
    empty = {"e": pa.nulls(4, pa.float64()), "t": pa.nulls(4, pa.string())}
    q = cube_from({"x": [1, 2, 3, 4], "same": ["s"] * 4, "y": list("aaab"), **empty})
    options = {"trees": 3} if algorithm in ("random-forest", "boosting") else {}
    assert mining.classify(q, target="y", algorithm=algorithm, **options).metrics["tested"] == 4


def test_a_damaged_file_is_refused(q, tmp_path):
    path = tmp_path / "saved.model"
    mining.classify(q, target="label", validation="none", save_model=path)
    with zipfile.ZipFile(path) as whole, zipfile.ZipFile(tmp_path / "part", "w") as part:
        part.writestr("model.json", whole.read("model.json"))
    (tmp_path / "short").write_bytes(path.read_bytes()[:200])
    for name, code in {"part": "bad-file", "short": "bad-file", "none": "cannot-read"}.items():
        with pytest.raises(OlapError) as caught:
            Classifier.load(tmp_path / name)
        assert caught.value.code == code
