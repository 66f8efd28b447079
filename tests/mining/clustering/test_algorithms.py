"""Each algorithm, distance and score against a library or a plain loop."""

import itertools
from typing import get_args

import numpy as np
import pytest
from pytest import approx
from scipy import ndimage
from scipy.cluster.hierarchy import linkage
from scipy.spatial.distance import cdist, pdist
from sklearn.cluster import DBSCAN
from sklearn.metrics import adjusted_rand_score, silhouette_score
from sklearn.mixture import GaussianMixture

from olapkit import OlapError, mining
from olapkit.mining.clustering import scores
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.settings import DENSITIES, Algorithm, Covariance, Settings, Start
from olapkit.mining.clustering.starts import starts

RANDOM = np.random.default_rng(4)
CLOUD = RANDOM.normal(size=(40, 3))
TRUTH = np.repeat([0, 1, 2], [400, 250, 150])
BLOBS = (np.array([[0, 0], [12, 0], [0, 12]])[TRUTH] + RANDOM.uniform(-2, 2, (800, 2))) * [1, 1000]


@pytest.fixture(scope="module")
def cloud(cube_from):
    return cube_from(dict(zip("xyz", CLOUD.T, strict=True)))


@pytest.fixture(scope="module")
def blobs(cube_from):
    return cube_from({"x": BLOBS[:, 0], "y": BLOBS[:, 1]})


def labels(result):
    return result.to_arrow()["cluster"].to_numpy()


def heights(result):
    return result.details["merges"]["height"].to_numpy()


@pytest.mark.parametrize("algorithm", get_args(Algorithm))
def test_planted_clusters_are_found_and_a_saved_model_finds_them_again(blobs, algorithm, tmp_path):
    own = {"dbscan": {"radius": 0.3, "scale": True}, "sting": {"min_points": 1}}
    path = tmp_path / "model"
    found = mining.cluster(
        blobs, algorithm=algorithm, save_model=path, **own.get(algorithm, {"k": 3})
    )
    assert (labels(found) == TRUTH).all()
    assert (labels(mining.assign(blobs.where("y > 5000"), model=path)) == 2).all()
    assert mining.assign(blobs, model=found).table["cluster"] == found.table["cluster"]


@pytest.mark.parametrize("algorithm", get_args(Algorithm))
@pytest.mark.parametrize("x", [[1.0], [2.0] * 5, [1.0, 1.0, 5.0, None, float("inf")]], ids=str)
def test_tiny_and_constant_inputs(cube_from, algorithm, x):
    try:
        found = mining.cluster(cube_from({"x": x, "none": [np.nan] * len(x)}), algorithm=algorithm)
    except OlapError:
        assert (algorithm, x) == ("gaussian-mixture", [1.0])
        return
    assert found.table["cluster"].null_count == (2 if None in x else 0)
    assert algorithm in DENSITIES or found.k == 1 + (None in x)
    assert str(found) and found.plot("scatter").data


@pytest.mark.parametrize("start", get_args(Start))
@pytest.mark.parametrize("algorithm", ["kmeans", "minibatch-kmeans", "clara", "gaussian-mixture"])
def test_each_start(blobs, algorithm, start):
    found = mining.cluster(blobs, algorithm=algorithm, k=3, start=start, restarts=6)
    assert (labels(found) == TRUTH).all()


def test_kmeans_plus_plus_draws_by_squared_distance():
    points = np.array([[0.0], [1.0], [3.0]])
    settings = Settings("kmeans", 0, 10, centres=points[:1])
    drawn = [each[1, 0] for each, _ in starts(points, Metric("euclidean"), 2, settings, 1000)]
    assert drawn.count(3.0) == approx(900, abs=30)


@pytest.mark.parametrize(
    "more", [{}, {"scale": "log", "weights": {"x": 3}}, {"distance": "cosine"}]
)
def test_sql_iterations_are_lloyds(cube_from, more):
    x = [None, *CLOUD[1:, 0]]
    q = cube_from({"x": [*x, None], "y": [*CLOUD[:, 1], None]})
    ours, theirs = (
        mining.cluster(q, algorithm=algorithm, centres=CLOUD[1:5, :2], **more)
        for algorithm in ("sql-kmeans", "kmeans")
    )
    assert ours.table == theirs.table
    assert ours.model.rule.landmarks == approx(theirs.model.rule.landmarks)


@pytest.mark.parametrize(
    ("distance", "theirs"),
    [
        *((name, name) for name in ("euclidean", "cosine", "correlation", "minkowski")),
        ("manhattan", "cityblock"),
    ],
)
def test_weighted_distances_are_scipys(cloud, distance, theirs):
    power = {"p": 3} if distance == "minkowski" else {}
    settings = {"distance": distance, "weights": {"x": 4, "z": 0.5}, "scale": False, **power}
    found = mining.cluster(cloud, algorithm="agglomerative", linkage="average", k=3, **settings)
    gaps = pdist(CLOUD, theirs, w=[4, 1, 0.5], **power)
    assert heights(found) == approx(linkage(gaps, "average")[:, 2], abs=1e-9)
    square = cdist(CLOUD, CLOUD, theirs, w=[4, 1, 0.5], **power) * (1 - np.eye(40))
    wanted = silhouette_score(square, labels(found), metric="precomputed")
    assert found.scores["silhouette"] == approx(wanted)


def test_ward_is_the_default_and_a_height_cuts(cloud):
    wanted = linkage((CLOUD - CLOUD.mean(0)) / CLOUD.std(0), "ward")[:, 2]
    found = mining.cluster(cloud, algorithm="agglomerative", height=wanted[-4])
    assert heights(found) == approx(wanted)
    assert len(set(labels(found))) == 4


def test_the_mixed_distance_by_hand(cube_from):
    q = cube_from(
        {
            "age": [20, 30, 60],
            "colour": ["red", "red", None],
            "size": ["S", "L", "M"],
            "ill": [False, False, True],
        }
    )
    kinds = {"ordinal": {"size": ["S", "M", "L"]}, "asymmetric": ["ill"], "weights": {"age": 2}}
    kinds |= {"features": ["age", "colour", "size", "ill"]}
    found = mining.cluster(q, algorithm="agglomerative", linkage="complete", k=2, **kinds)
    assert heights(found) == approx([(2 * 0.25 + 0 + 1) / 4, (2 * 1 + 0.5 + 1) / 4])


def test_pam_ends_where_no_swap_helps(cloud):
    found = mining.cluster(cloud, algorithm="kmedoids", k=4, distance="chebyshev", scale=False)
    gaps, medoids = cdist(CLOUD, CLOUD, "chebyshev"), found.details["medoids"]["row"].to_pylist()
    assert found.scores["cost"] == approx(gaps[medoids].min(0).sum())
    for out, row in itertools.product(medoids, range(40)):
        swapped = [row if each == out else each for each in medoids]
        assert gaps[swapped].min(0).sum() >= found.scores["cost"] - 1e-9


def test_divisive_is_diana(cloud):
    gaps = cdist(CLOUD, CLOUD)

    def split(rest):
        def pull(row):
            away = gaps[row, gone].mean() if gone else 0
            return gaps[row, rest].sum() / (len(rest) - 1) - away

        gone = []
        while len(rest) > 1 and pull(mover := max(rest, key=pull)) > 0:
            gone, rest = [*gone, mover], [row for row in rest if row != mover]
        return [gone, rest]

    groups, widths = [list(range(40))], []
    while len(groups) < 40:
        groups.sort(key=lambda rows: gaps[np.ix_(rows, rows)].max())
        if len(groups) == 5:
            five = sorted(map(sorted, groups))
        widths.append(gaps[np.ix_(groups[-1], groups[-1])].max())
        groups += split(groups.pop())
    found = mining.cluster(cloud, algorithm="divisive", k=5, scale=False)
    assert heights(found) == approx(widths[::-1])
    assert sorted(np.flatnonzero(labels(found) == at).tolist() for at in range(5)) == five


@pytest.mark.parametrize(("distance", "radius"), [("manhattan", 0.35), ("cosine", 0.0002)])
def test_dbscan_is_scikit_learns(cube_from, distance, radius):
    points = np.random.default_rng(1).normal(size=(400, 2)).round(1) + 0.01
    q = cube_from({"x": points[:, 0], "y": points[:, 1]})
    found = mining.cluster(q, algorithm="dbscan", radius=radius, min_points=5, distance=distance)
    theirs = DBSCAN(radius, min_samples=5, metric=distance).fit(points)
    core = np.flatnonzero(np.array(found.table["role"]) == "core")
    assert core.tolist() == theirs.core_sample_indices_.tolist()
    assert ((labels(found) < 0) == (theirs.labels_ < 0)).all()
    assert adjusted_rand_score(labels(found)[core], theirs.labels_[core]) == 1


def test_dbscan_estimates_its_radius(blobs):
    assert adjusted_rand_score(labels(mining.cluster(blobs, algorithm="dbscan")), TRUTH) > 0.95


def test_sting_joins_dense_cells_and_merges_statistics(cloud):
    found = mining.cluster(cloud, features=["x", "y"], algorithm="sting", depth=3, min_points=2)
    counts = np.histogram2d(*CLOUD[:, :2].T, bins=8)[0]
    regions, count = ndimage.label(counts >= 2, np.ones((3, 3)))
    wanted = sorted((counts[regions == at + 1].sum() for at in range(count)), reverse=True)
    assert found.clusters["rows"].to_pylist() == wanted
    top, x = found.details["grid"].to_pylist()[0], CLOUD[:, 0]
    own = [top[name] for name in ("rows", "mean x", "deviation x", "min x", "max x")]
    assert own == approx([40, x.mean(), x.std(), x.min(), x.max()])


@pytest.mark.parametrize("covariance", get_args(Covariance))
def test_mixture_probabilities_are_scikit_learns(cloud, covariance):
    settings = {"algorithm": "gaussian-mixture", "k": 3, "covariance": covariance, "scale": False}
    found = mining.cluster(cloud, **settings)
    form = covariance.replace("diagonal", "diag")
    theirs = GaussianMixture(3, covariance_type=form, n_init=3, random_state=0).fit(CLOUD)
    assert found.table["probability"].to_numpy() == approx(theirs.predict_proba(CLOUD).max(1))
    assert mining.cluster(cloud, start="random", **settings).k == 3


def test_scores_against_labels(cube_from):
    q = cube_from({"x": [0, 0, 0, 0, 9, 9, 9], "kind": [*"aaabbb", None]})
    found = mining.cluster(q, k=2, labels="kind").scores
    entropy = 4 / 6 * (0.75 * np.log2(4 / 3) + 0.25 * 2)
    assert (found["purity"], found["entropy"], found["unlabelled"]) == approx((5 / 6, entropy, 1))
    assert found["nmi"] == approx((1 - entropy) / ((1 + np.log2(3) - 2 / 3) / 2))
    assert found["ari"] == approx((4 - 7 * 6 / 15) / (6.5 - 7 * 6 / 15))


def test_a_sampled_silhouette_is_close():
    truth = np.repeat([0, 1, 2], [4000, 1500, 20])
    points = np.random.default_rng(0).normal(size=(5520, 2)) + 3 * truth[:, None]
    found = scores.silhouette(points, Metric("euclidean"), scores.members_of(truth), 0)
    assert found == approx(silhouette_score(points, truth), abs=0.02)


def test_choosing_k(blobs):
    table = mining.choose_k(blobs, max_k=6).to_arrow().to_pydict()
    assert table["chosen"] == table["elbow"] == [k == 3 for k in table["k"]]
    assert table["sse"][0] == approx(2 * 800)
    assert mining.cluster(blobs, algorithm="divisive", max_k=5).k == 3
