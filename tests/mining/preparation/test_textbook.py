from itertools import combinations
from math import dist

import pytest

from olapkit import mining


def column(result, name="x"):
    return result.to_arrow()[name].to_pylist()


def test_smoothing_by_bins(textbook, cube_from):
    case = textbook["binning_prices"]
    q, expected = cube_from({"x": case["input"]["values"]}), case["expected"]
    for method in ("means", "medians", "boundaries"):
        assert column(mining.smooth(q, method=method, bins=3)) == expected[f"by_{method}"]
    bins = column(mining.discretize(q, bins=3, labels=False))
    assert bins == [at for at, values in enumerate(expected["bins"]) for _ in values]


def test_min_max_and_z_score(textbook, cube_from):
    case = textbook["min_max_income"]
    fitted = mining.scale(
        cube_from({"x": [case["input"]["min"], case["input"]["max"]]}), method="min-max"
    )
    found = fitted.apply({"x": [case["input"]["value"]]})["x"].to_pylist()
    assert found == pytest.approx([case["expected"]["value"]], abs=1e-6)
    given, expected = (textbook["z_score_income"][key] for key in ("input", "expected"))
    scaled = mining.scale(
        cube_from({"x": [given["value"]]}), mean=given["mean"], deviation=given["std"]
    )
    assert column(scaled) == [expected["value"]]


def test_trimmed_mean(textbook, cube_from):
    case = textbook["trimmed_mean_salaries"]
    found = mining.profile(cube_from({"x": case["input"]["values"]}), trim=0.1)
    assert {name: column(found, name)[0] for name in case["expected"]} == pytest.approx(
        case["expected"]
    )


def test_distances_after_scaling(textbook, cube_from):
    case = textbook["distance_scaling_age_income"]
    points = case["input"]["points"]
    ages, incomes = map(list, zip(*points.values(), strict=True))
    found = mining.scale(cube_from({"age": ages, "income": incomes}), method="min-max")
    scaled = dict(
        zip(points, zip(column(found, "age"), column(found, "income"), strict=True), strict=True)
    )
    distances = {f"{a}-{b}": dist(scaled[a], scaled[b]) for a, b in combinations(points, 2)}
    assert distances == pytest.approx(case["expected"]["min_max_scaled"], abs=1e-6)


def test_one_hot_and_ordinal_coding(textbook, cube_from):
    case = textbook["one_hot_hair"]
    found = mining.encode(cube_from({"x": [case["input"]["value"]]}), **case["parameters"])
    assert list(found.to_arrow().to_pylist()[0].values()) == case["expected"]["vector"]
    case = textbook["ordinal_stars"]
    q, levels = cube_from({"x": case["input"]["values"]}), case["parameters"]["ordered_levels"]
    assert (
        column(mining.encode(q, "x", method="ordinal", categories=levels))
        == case["expected"]["values"]
    )
