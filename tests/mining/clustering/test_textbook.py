"""The worked examples."""

import numpy as np
import pytest
from pytest import approx

from olapkit import mining


@pytest.fixture
def case(textbook, cube_from):
    def load(name):
        found = textbook[name]
        points = found["input"]["points"]
        points = points if isinstance(points, dict) else dict(zip("abc", points, strict=True))
        x, y = zip(*points.values(), strict=True)
        q = cube_from({"name": list(points), "x": x, "y": y})
        return q, points, found["parameters"], found["expected"]

    return load


def names(result, column, value):
    return [row["name"] for row in result.to_arrow().to_pylist() if row[column] == value]


def groups(result):
    return sorted(names(result, "cluster", number) for number in range(result.k))


def centres(result):
    return np.column_stack([result.clusters["x"], result.clusters["y"]])


def test_dbscan(case):
    q, points, given, expected = case("dbscan_8_points")
    found = mining.cluster(q, algorithm="dbscan", radius=given["eps"], min_points=3)
    for role in ("core", "border", "noise"):
        assert names(found, "role", role) == expected[role]
    assert found.table["cluster"].to_pylist() == expected["labels"]
    sizes = dict(zip(points, found.table["neighbours"].to_pylist(), strict=True))
    assert sizes == expected["neighbourhood_sizes"]
    stricter = mining.cluster(q, algorithm="dbscan", radius=given["eps"], min_points=4)
    assert names(stricter, "role", "border") == ["C"]
    assert names(stricter, "cluster", -1) == ["A", "B"]


@pytest.mark.parametrize("algorithm", ["kmeans", "sql-kmeans"])
def test_kmeans(case, algorithm):
    q, _, given, expected = case("kmeans_height_weight")
    found = mining.cluster(q, algorithm=algorithm, centres=given["initial_centroids"])
    assert found.table["cluster"].to_pylist() == expected["labels"]
    assert centres(found) == approx(np.array(expected["centroids"]))
    assert found.scores["sse"] == approx(expected["sse"])
    assert found.scores["silhouette"] == approx(expected["silhouette"], abs=1e-6)
    assert found.scores["iterations"] == expected["assignment_passes"]


def test_kmedoids(case):
    q, points, given, expected = case("kmedoids_8_points")
    first = [points[name] for name in given["initial_medoids"]]
    found = mining.cluster(q, algorithm="kmedoids", distance="manhattan", centres=first)
    assert found.scores["cost"] == expected["cost"]
    assert names(found, "medoid", True) in expected["optimal_medoid_sets"]
    assert groups(found) == expected["clusters"]
    assert found.details["swaps"]["cost"].to_pylist() == expected["cost_after_each_best_swap"]


def test_farthest_first(case):
    q, points, given, expected = case("kmeanspp_farthest_first")
    found = mining.cluster(q, k=3, start="farthest-first", centres=[points[given["first"]]])
    steps = found.details["starts"].to_pylist()
    for step, wanted in zip(steps, expected["steps"], strict=True):
        assert list(points)[step["row"]] == wanted["chosen"]
        assert step["squared_distance"] == approx(wanted["squared_distances"][wanted["chosen"]])
        assert step["total"] == approx(wanted["total"])
        assert step["probability"] == approx(wanted["probability"], abs=1e-6)


@pytest.mark.parametrize("linkage", ["complete", "single", "average"])
def test_linkages(case, linkage):
    q, points, _, expected = case("complete_linkage_6_points")
    found = mining.cluster(q, algorithm="agglomerative", linkage=linkage, k=2, scale=False)
    heights = expected["merge_heights_other_linkages"].get(linkage, expected["merge_heights"])
    assert found.details["merges"]["height"].to_pylist() == approx(heights, abs=1e-6)
    assert sorted(found.plot().layout.xaxis.ticktext) == list(points)
    assert linkage != "complete" or groups(found) == expected["clusters"]


def test_centroid(case):
    q, _, _, expected = case("centroid_3_points")
    found = mining.cluster(q, k=1, scale=False)
    assert centres(found)[0] == approx(expected["centroid"])
    assert found.scores["sse"] == approx(expected["sse"])


@pytest.mark.parametrize(("scale", "key"), [("none", "raw"), ("min-max", "min_max_scaled")])
def test_scaling_changes_the_nearest(case, scale, key):
    q, _, _, expected = case("distance_scaling_age_income")
    found = mining.cluster(q, algorithm="agglomerative", linkage="complete", k=2, scale=scale)
    gaps = expected[key]
    assert found.details["merges"]["height"].to_pylist() == approx(
        [min(gaps.values()), max(gaps.values())], abs=1e-6
    )
    assert min(gaps, key=gaps.get).split("-") in groups(found)
