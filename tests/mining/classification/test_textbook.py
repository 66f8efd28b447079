"""The worked examples."""

import numpy as np
import pytest

from olapkit import mining
from olapkit.mining.classification.cn2 import beam_search
from olapkit.mining.classification.validation import Validation


def cube(case, cube_from):
    given = case["input"]
    return cube_from(dict(zip(given["columns"], zip(*given["rows"], strict=True), strict=True)))


def column(result, key, value):
    return {row[key]: row[value] for row in result.to_arrow().to_pylist()}


def nested(model, node=0):
    tree = model.learned
    if tree.feature[node] < 0:
        return model.classes[tree.counts[node].argmax()]
    name, members = list(tree.members.items())[tree.feature[node]]
    branches = {members[test.values[0]]: nested(model, child) for test, child in tree.tests(node)}
    return {"split": name, "branches": branches}


@pytest.mark.parametrize("max_rows", [0, 100])
@pytest.mark.parametrize("name", ["id3_age_car", "id3_play_tennis"])
def test_id3(textbook, cube_from, name, max_rows):
    case, expected = textbook[name], textbook[name]["expected"]
    options = {"algorithm": "id3", "max_rows": max_rows, "validation": "none"}
    found = mining.classify(cube(case, cube_from), **case["parameters"], **options)
    assert nested(found.model) in expected["valid_trees"]
    for measure in ("gain", "gain_ratio"):
        assert column(found.gains(), "feature", measure) == pytest.approx(
            expected[measure], abs=1e-6
        )
    assert found.gains().table["entropy"][0].as_py() == pytest.approx(expected["entropy"], abs=1e-6)


def test_c45_keeps_the_weather_tree(textbook, cube_from):
    case = textbook["id3_play_tennis"]
    found = mining.classify(cube(case, cube_from), target="Play")
    assert nested(found.model) in case["expected"]["valid_trees"]
    assert (
        column(found.rules(), "condition", "prediction")["Outlook = Rain and Wind = Weak"] == "Yes"
    )


@pytest.mark.parametrize("max_rows", [0, 100])
def test_naive_bayes(textbook, cube_from, max_rows):
    case = textbook["naive_bayes_pass_fail"]
    q, row, expected = cube(case, cube_from), case["input"]["query"], case["expected"]
    options = {"algorithm": "naive_bayes", "max_rows": max_rows, "validation": "none"}
    found = mining.classify(q, **case["parameters"], **options)
    assert found.model.predict(row)["prediction"].to_pylist() == [expected["prediction"]]
    for name in ("joint", "posterior"):
        assert column(found.joint(row), "class", name) == pytest.approx(expected[name], abs=1e-6)
    smoothed = column(
        mining.classify(q, target="Result", **options).joint(row), "class", "posterior"
    )
    assert smoothed == pytest.approx(expected["posterior_with_laplace_1"], abs=1e-6)


def test_backpropagation(textbook, cube_from):
    case = textbook["backprop_2_2_1"]
    rows = [(*each["x"], each["target"]) for each in case["input"]["samples"]]
    q = cube_from(dict(zip("aby", zip(*rows, strict=True), strict=True)))
    steps = mining.backpropagate(q, target="y", weights=case["input"]["initial_weights"]).table
    for step, parts in zip(steps.to_pylist(), case["expected"]["after_each_sample"], strict=True):
        expected = parts["outputs"] | parts["deltas"] | parts["weights"]
        assert {name: step[name] for name in expected} == pytest.approx(expected, abs=1e-6)


def test_beam_search(textbook):
    case, seen = textbook["beam_search_width_2"], set()
    scores = case["input"]["level_1_scores"] | case["input"]["level_2_scores"]

    def name(conjunction):
        return "&".join("ABCD"[at] for at in sorted(set(conjunction)))

    def score(conjunction):
        names = [name((*conjunction, at)) for at in range(4)]
        seen.update(each for each in names if "&" in each)
        return np.array([scores.get(each, 0.0) for each in names])

    levels = beam_search(score, case["parameters"]["width"])
    assert [*map(name, next(levels))] == case["expected"]["beam_level_1"]
    assert [*map(name, next(levels))] == case["expected"]["beam_level_2"]
    assert len(seen) == case["expected"]["distinct_pairs_from_beam"]


def test_the_bootstrap_leaves_out_its_share(textbook):
    case = textbook["bootstrap_out_of_bag"]
    size = case["input"]["n"]
    splits = Validation("bootstrap", 500, 0, 0).splits(np.zeros(size, int))
    share = np.mean([len(test) for _, test in splits]) / size
    assert share == pytest.approx(case["expected"]["expected_share_left_out"], abs=0.002)
