import json
from datetime import date
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
import pywt
from scipy import stats
from sklearn import datasets, decomposition, neighbors, preprocessing

from olapkit import OlapError
from olapkit.mining.preparation import (
    Discretize,
    Encode,
    Impute,
    Preparation,
    Reduce,
    Scale,
    Screen,
    Select,
    Smooth,
)
from olapkit.mining.preparation.recipes import parse_steps

IRIS = datasets.load_iris()
FLOWERS = pa.table(
    dict(zip("abcd", IRIS.data.T, strict=True)) | {"kind": IRIS.target_names[IRIS.target]}
)
NUMBERS = FLOWERS.drop_columns("kind")
RECIPES = [
    *(f"impute {method}" for method in ("mean", "median", "mode", "model columns=a,kind")),
    *(f"scale {method}" for method in ("z-score", "min-max", "decimal", "log", "robust")),
    *(f"encode {method} columns=kind" for method in ("one-hot", "ordinal", "index")),
    *(f"discretize {m}" for m in ("width", "frequency", "clusters", "entropy", "chimerge")),
    *(f"smooth {m}" for m in ("means", "medians", "boundaries", "regression along=a degree=2")),
    *(
        f"screen {m}"
        for m in ("iqr", "z-score action=clip", "mad action=blank", "mahalanobis", "lof")
    ),
    *(f"reduce {method}" for method in ("pca", "wavelet wavelet=db2", "fourier k=2")),
    *(f"select {m}" for m in ("information", "chi-square", "forward", "backward", "tree")),
]


def prepared(rows, *steps, **options):
    return Preparation.fit(rows, steps, **options).apply(rows)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_saved_step_treats_each_new_row_alone_and_as_before(recipe, tmp_path):
    fitted = Preparation.fit(FLOWERS, parse_steps([recipe]), target="kind")
    fitted.save(tmp_path / "fit.json")
    loaded = Preparation.load(tmp_path / "fit.json")
    odd = [{"a": None, "b": 99.0, "c": -5.0, "d": float("inf"), "kind": "new"}, {}]
    rows = pa.concat_tables([pa.Table.from_pylist(odd, FLOWERS.schema), FLOWERS])
    assert loaded == fitted
    for at, row in enumerate(fitted.apply(rows).to_pylist()[:3]):
        assert loaded.apply(rows.slice(at, 1)).to_pylist() == [pytest.approx(row)]
    assert loaded.apply(rows.slice(0, 0)).num_rows == 0


@pytest.mark.parametrize("recipe", RECIPES)
def test_constant_and_empty_columns_are_no_error(recipe):
    rows = pa.table({"a": [0.1] * 12, "b": pa.nulls(12, pa.float64()), "kind": ["x"] * 12})
    fitted = Preparation.fit(rows, parse_steps([recipe]), target="kind")
    assert json.dumps(fitted.to_plain(), allow_nan=False)
    assert fitted.apply(rows).num_rows == 12


@pytest.mark.parametrize(
    ("method", "scaler"),
    [("z-score", "StandardScaler"), ("min-max", "MinMaxScaler"), ("robust", "RobustScaler")],
)
def test_scaling_agrees_with_scikit_learn(method, scaler):
    expected = getattr(preprocessing, scaler)().fit_transform(IRIS.data)
    assert Preparation.fit(NUMBERS, [Scale(method)]).matrix(NUMBERS) == pytest.approx(expected)


def test_decimal_scaling_stays_below_one():
    found = prepared({"x": [-986, 917], "y": [1000, 5]}, Scale("decimal"))
    assert found.to_pydict() == {"x": [-0.986, 0.917], "y": [0.1, 0.0005]}


def test_imputation_keeps_types_where_it_can():
    rows = {
        "n": [1, None, 2, 2],
        "d": [Decimal("1.50"), None, None, None],
        "t": [date(2025, 1, 1), None] * 2,
    }
    assert prepared(rows, Impute("mode")).to_pylist()[1] == {
        "n": 2,
        "d": Decimal("1.50"),
        "t": date(2025, 1, 1),
    }
    assert prepared(rows, Impute("mean"))["n"][1].as_py() == pytest.approx(5 / 3)
    assert prepared(rows, Impute("constant", "n", 0.5))["n"].to_pylist() == [1, 0.5, 2, 2]
    with pytest.raises(OlapError, match="cannot be filled"):
        prepared(rows, Impute("constant", "n", "unknown"))


def test_a_model_fills_from_other_columns_but_never_from_the_target():
    x = np.arange(40.0)
    rows = {
        "x": x,
        "y": np.where(x == 7, np.nan, 2 * x + 1),
        "big": [None, *(x[1:] > 20).tolist()],
        "t": x,
    }
    fitted = Preparation.fit(rows, [Impute("model")], target="t")
    found = fitted.apply(pa.table(rows).drop_columns("t"))
    assert (found["y"][7].as_py(), found["big"][0].as_py()) == (pytest.approx(15, abs=0.01), False)


def test_entropy_finds_the_published_cuts_of_iris():
    fitted = Preparation.fit(FLOWERS, [Discretize("entropy")], target="kind")
    assert [each.edges for each in fitted.transforms] == [
        [5.55, 6.15],
        [2.95, 3.35],
        [2.45, 4.75],
        [0.8, 1.75],
    ]


def test_chimerge_agrees_with_a_plain_loop():
    random = np.random.default_rng(0)
    x = random.integers(0, 25, 400)
    y = (random.random(400) < 0.2 + 0.6 * (x // 7 % 2)).astype(int)
    starts = sorted(set(x))

    def chi_square(at):
        bounds = [*starts, 99][at : at + 3]
        table = np.array(
            [np.bincount(y[(x >= bounds[n]) & (x < bounds[n + 1])], minlength=2) for n in (0, 1)]
        )
        return stats.chi2_contingency(table, False).statistic if table.sum(axis=0).all() else 0

    while (least := min((chi_square(at), at) for at in range(len(starts) - 1)))[0] < 3.8415:
        del starts[least[1] + 1]
    fitted = Preparation.fit({"x": x, "y": y}, [Discretize("chimerge")], target="y")
    assert fitted.transforms[0].edges == [start - 0.5 for start in starts[1:]]


def test_unsupervised_cuts():
    def edges(values, method, bins):
        return Preparation.fit({"x": values}, [Discretize(method, bins=bins)]).transforms[0].edges

    assert edges([0, 0.3, 0.5], "width", 5) == [0.1, 0.2, 0.3, 0.4]
    assert edges([0] * 90 + [*range(1, 11)], "frequency", 2) == [0.5]
    assert edges([1, 2, 3, 11, 12, 13, 50], "clusters", 3) == [7, 31]


def test_regression_agrees_with_numpy():
    x, y = IRIS.data[:, 0], IRIS.data[:, 2]
    found = prepared(FLOWERS, Smooth("regression", "c", along="a", degree=2))
    assert found["c"].to_numpy() == pytest.approx(np.polyval(np.polyfit(x, y, 2), x))


def test_reductions_agree_with_their_libraries_and_can_be_undone():
    pca = Preparation.fit(NUMBERS, [Reduce(k=2, standardize=False)])
    assert pca.matrix(NUMBERS) == pytest.approx(decomposition.PCA(2).fit_transform(IRIS.data))
    haar = Preparation.fit(NUMBERS, [Reduce("wavelet", k=4)])
    assert haar.matrix(NUMBERS) == pytest.approx(np.hstack(pywt.wavedec(IRIS.data, "haar")))
    for method in ("pca", "wavelet", "fourier"):
        fitted = Preparation.fit(NUMBERS.drop_columns("d"), [Reduce(method, energy=1)])
        restored = fitted.transforms[0].restore(fitted.apply(NUMBERS))
        assert restored["b"].to_numpy() == pytest.approx(IRIS.data[:, 1])


@pytest.mark.parametrize("method", ["information", "chi-square", "forward", "backward", "tree"])
def test_selection_prefers_a_real_signal_to_noise_and_to_names(method):
    extra = {
        "noise": np.random.default_rng(0).random(150),
        "name": [f"n{n * 37 % 150}" for n in range(150)],
    }
    rows = extra | {"c": FLOWERS["c"], "kind": FLOWERS["kind"]}
    assert Preparation.fit(rows, [Select(method, k=1)], target="kind").features == ("c",)


def test_outliers_of_values_and_of_rows():
    values = {"x": [1, 2, 3, 4, 5, 6, 7, 8, 100]}
    assert prepared(values, Screen())["is_outlier"].to_pylist() == [False] * 8 + [True]
    assert prepared(values, Screen(action="clip"))["x"][8].as_py() == 7 + 1.5 * 4
    points = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.98], [0.98, 1]], 200)
    points[0] = 1, -1
    rows = {"x": points[:, 0], "y": points[:, 1]}
    assert np.argmax(prepared(rows, Screen("mahalanobis"))["outlier_score"]) == 0
    expected = -neighbors.LocalOutlierFactor().fit(stats.zscore(points)).negative_outlier_factor_
    assert prepared(rows, Screen("lof"))["outlier_score"].to_numpy() == pytest.approx(expected)


def test_an_unseen_category_is_no_error():
    fitted = Preparation.fit({"x": ["a", "b", "b", "c"]}, [Encode(most=2)])
    assert fitted.matrix({"x": ["b", "z", None]}).tolist() == [[0, 1], [0, 0], [0, 0]]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: "[]",
        lambda text: text.replace('"linear"', '"pickle"'),
        lambda text: text.replace('"base": 0.0', '"base": "x"'),
    ],
)
def test_a_damaged_file_is_refused_when_it_is_loaded(damage, tmp_path):
    path = tmp_path / "fit.json"
    Preparation.fit(NUMBERS, [Scale()]).save(path)
    path.write_text(damage(path.read_text()))
    with pytest.raises(OlapError, match=r"fit.json: error\[bad-file\]"):
        Preparation.load(path)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("rows", [4, 30, 200_000])
def test_principal_components_are_those_of_scikit_learn(rows, standardize):
    random = np.random.default_rng(0)
    values = random.normal(size=(rows, 6)) @ random.normal(size=(6, 6)) + 1e6
    values[:, 5] = 0.1
    values[1, 2] = np.inf
    table = pa.table({f"x{at}": values[:, at].copy() for at in range(6)})
    values[1, 2] = np.delete(values[:, 2], 1).mean()
    scaled = preprocessing.StandardScaler(with_std=standardize).fit_transform(values)
    found = Preparation.fit(table, [Reduce(k=3, standardize=standardize)]).matrix(table)
    assert np.allclose(
        found, decomposition.PCA(3, svd_solver="full").fit_transform(scaled), atol=1e-6
    )
