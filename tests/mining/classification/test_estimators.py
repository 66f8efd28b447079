import numpy as np
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.svm import SVC

from olapkit import mining

RANDOM = np.random.default_rng(5)


def weights(q, **settings):
    found = mining.classify(q, target="y", validation="none", **settings)
    return found.coefficients().table["coefficient"].to_numpy()


def test_a_rate_is_not_lost_beside_a_large_amount(cube_from):
    amount, rate = RANDOM.normal(5e9, 1e9, 200), RANDOM.normal(0, 1e-3, 200)
    q = cube_from({"amount": amount, "rate": rate, "y": 3 + amount / 1e9 + 2000 * rate})
    assert weights(q) == approx([3, 1e-9, 2000], rel=1e-6, abs=0)


@pytest.mark.parametrize("rows", [3, 50, 12_000])
@pytest.mark.parametrize("cost", [None, 0.5])
def test_dependent_columns_get_scikit_learns_weights(cube_from, rows, cost):
    x, kind = RANDOM.normal(size=rows), np.arange(rows) % 3
    y = x + kind + RANDOM.normal(size=rows)
    q = cube_from({"x": x, "twice": 2 * x, "kind": [f"k{n}" for n in kind], "y": y})
    theirs = Ridge(1 / cost) if cost else LinearRegression()
    theirs.fit(np.column_stack([x, 2 * x, np.eye(3)[kind]]), y)
    found = weights(q, features=["x", "twice", "kind"], cost=cost)
    assert found == approx([theirs.intercept_, *theirs.coef_], abs=1e-8)


def test_many_rows_with_gaps_are_filled_and_coded(cube_from):
    x, kind = RANDOM.normal(size=12_000), RANDOM.choice(3, 12_000, p=[0.2, 0.7, 0.1])
    y = x + kind + RANDOM.normal(size=12_000) > 1
    q = cube_from({"x": x, "kind": [["b", "a", None][n] for n in kind], "y": y})
    coded = np.column_stack([(x - x.mean()) / x.std(), kind > 0, kind == 0])
    theirs = LogisticRegression().fit(coded, y)
    assert weights(q, algorithm="logistic") == approx([*theirs.intercept_, *theirs.coef_[0]])


def test_a_large_svm_learns_from_all_rows_and_is_calibrated(cube_from, tmp_path):
    x = RANDOM.normal(size=2500)
    y = RANDOM.random(2500) < 1 / (1 + np.exp(-3 * x))
    q, path = cube_from({"x": x, "y": y}), tmp_path / "svm.model"
    mining.classify(q, target="y", algorithm="svm", validation="none", save_model=path)
    model = mining.Classifier.load(path)
    machine = model.learned.fitted.calibrated_classifiers_[0].estimator
    assert (machine.support_ == SVC().fit((x[:, None] - x.mean()) / x.std(), y).support_).all()
    assert np.mean(model.predict({"x": x})["probability"]) == approx(
        np.mean((x > 0) == y), abs=0.03
    )
