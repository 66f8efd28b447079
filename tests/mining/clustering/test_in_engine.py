from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx
from sklearn import metrics

from olapkit import mining
from olapkit.errors import OlapError
from olapkit.mining.clustering import scores

RANDOM = np.random.default_rng(3)
GROUP = RANDOM.integers(3, size=90)
COLUMNS = {
    "x": [None, np.inf, *(GROUP * 9 + RANDOM.normal(size=90))[2:], None],
    "y": [*np.exp(GROUP % 2 * 3 + RANDOM.normal(size=90)), np.nan],
    "day": [*(date(2024, 1, 1) + timedelta(int(n)) for n in RANDOM.integers(99, size=90)), None],
    "size": [*(["S", "M", "it's L", None][n] for n in RANDOM.integers(4, size=90)), None],
    "code": [*(Decimal(int(n)) / 2 for n in GROUP), None],
    "flag": [*(RANDOM.random(90) < 0.3).tolist(), None],
    "kind": [None, *(f"g{n}" for n in GROUP[1:]), "g0"],
}
CENTRES = [[0, 1], [9, 20], [18, 1]]


@pytest.fixture(scope="module")
def mixed(cube_from):
    return cube_from(COLUMNS)


def assert_same(ours, theirs):
    assert ours.to_arrow()["cluster"] == theirs.to_arrow()["cluster"]
    assert ours.to_arrow().schema == theirs.to_arrow().schema and len(ours) == len(theirs)
    for name in theirs.scores.keys() - {"iterations"}:
        assert ours.scores[name] == approx(theirs.scores[name]), name
    for own, other in zip(ours.clusters.to_pylist(), theirs.clusters.to_pylist(), strict=True):
        assert own == approx(other)
    assert ours.summary.splitlines()[2:] == theirs.summary.splitlines()[2:]


@pytest.mark.parametrize(
    ("more", "settings"),
    [
        *(({}, {"scale": scale}) for scale in ("z-score", "min-max", "robust", "log", "none")),
        ({"day": "2024-02-01"}, {"distance": "correlation", "weights": {"y": 2}}),
        ({"size": "S", "code": 0.5}, {"categorical": ["code"], "weights": {"size": 3}}),
        ({"size": "M"}, {"ordinal": {"size": ["S", "M", "it's L"]}}),
        ({"flag": 1}, {"asymmetric": ["flag"], "distance": "cosine"}),
    ],
)
def test_the_engine_gives_what_memory_does(mixed, more, settings):
    centres = [[*each, *more.values()] for each in CENTRES]
    asked = {"features": ["x", "y", *more], "centres": centres, "scale": "z-score"} | settings
    assert_same(
        *(
            mining.cluster(mixed, algorithm=name, labels="kind", **asked)
            for name in ("sql-kmeans", "kmeans")
        )
    )


@pytest.mark.parametrize("start", ["kmeans++", "random", "farthest-first"])
def test_starts_find_the_groups(mixed, start):
    asked = {"features": ["x", "code"], "k": 3}
    found = mining.cluster(mixed, algorithm="sql-kmeans", start=start, restarts=5, **asked)
    assert_same(found, mining.cluster(mixed, **asked))
    assert len(found.details["starts"]) == 2 and found.plot().data


def test_k_is_chosen_and_checked(mixed):
    asked = {"features": ["code"], "algorithm": "sql-kmeans"}
    assert mining.choose_k(mixed, **asked).table["chosen"].to_pylist() == [False, False, True]
    with pytest.raises(OlapError, match="at most 3"):
        mining.cluster(mixed, k=4, **asked)
    with pytest.raises(OlapError, match="no rows"):
        mining.cluster(mixed.where("x < -99"), k=2, **asked)


def test_cells_and_pivots(galaxy):
    sales = galaxy.cube("sales")
    customers = sales.by("customer.id").measures("revenue", "tickets").order_by("revenue desc")
    seasons = sales.by("product.name").pivot("date.year").measures("units")
    for q in (customers, seasons):
        centres = [list(row.values())[3:-1] for row in mining.cluster(q, k=3).clusters.to_pylist()]
        ours, theirs = (
            mining.cluster(q, algorithm=name, centres=centres, scale=True)
            for name in ("sql-kmeans", "kmeans")
        )
        assert_same(ours, theirs)
        assert ours.table == theirs.table
        assert str(ours).splitlines()[2:] == str(theirs).splitlines()[2:]


def test_no_query_returns_the_rows_until_they_are_asked_for(cube_from, statements, tmp_path):
    group = np.arange(60_000) % 3 // 2
    q = cube_from({"n": np.arange(60_000), "x": group * 30 + RANDOM.normal(size=60_000)}, key="n")
    found = mining.cluster(q, algorithm="sql-kmeans", k=2, scale="log", restarts=1)
    assert "40,000 rows (67%): low x" in str(found) and len(found) == 60_000
    assert 1000 < max(rows for _, rows in statements) < 3000
    assert found.scores["silhouette"] == approx(
        mining.cluster(q, k=2, scale="log").scores["silhouette"], abs=0.02
    )
    found.write(tmp_path / "rows.parquet")
    assert pq.read_table(tmp_path / "rows.parquet")["cluster"].to_pylist() == group.tolist()


def test_a_level_is_saved(cube_from):
    q = cube_from({"n": [1, 2, 3], "x": [0.0, 1.0, 9.0]}, file=True, key="n")
    mining.cluster(q, algorithm="sql-kmeans", k=2, save_level="part")
    assert q.by("part").measures(n="count(*)").to_arrow()["n"].to_pylist() == [2, 1]


def test_agreement_is_scikit_learns():
    for size, groups in ((1, 1), (9, 1), (200, 4)):
        for classes in (1, 3):
            a, b = RANDOM.integers(groups, size=size) - 1, RANDOM.integers(classes, size=size)
            found = scores.agreement(a, pa.array(b))
            assert found["nmi"] == approx(metrics.normalized_mutual_info_score(b, a))
            assert found["ari"] == approx(metrics.adjusted_rand_score(b, a))
