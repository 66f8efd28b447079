import itertools
import math
import random
from collections import Counter

import networkx as nx
import numpy as np
import pytest

from olapkit import OlapError, mining
from olapkit.mining.graphs.sign_prediction import features
from olapkit.mining.graphs.signs import read_ties

COLUMNS = {"source": "source", "target": "target", "sign": "sign"}


def ratings(seed, nodes, count):
    draw = random.Random(seed)
    return [(*draw.sample(range(nodes), 2), draw.choice([1, 1, -1])) for _ in range(count)]


def splits(edges):
    nodes = sorted({node for edge in edges for node in edge[:2]})
    camps = (
        dict(zip(nodes, each, strict=True))
        for each in itertools.product((1, -1), repeat=len(nodes))
    )
    return any(all(camp[u] * camp[v] == s for u, v, s in edges) for camp in camps)


def has_order(edges):
    return nx.is_directed_acyclic_graph(nx.DiGraph([(u, v)[::s] for u, v, s in edges]))


@pytest.mark.parametrize("name", ["undirected", "all_negative", "mixed_cycle", "positive_cycle"])
def test_textbook_triangles(textbook, links, name):
    case = textbook[f"signed_triangle_{name}"]
    q, expected, directed = links(case["input"]["edges"]), case["expected"], name != "undirected"
    assert mining.balance(q, **COLUMNS).balanced is expected["balanced"]
    census = mining.triangles(q, **COLUMNS, directed=directed).to_arrow().to_pylist()
    [own] = [row for row in census if row["count"]]
    assert (own["count"], own["balanced"]) == (1, expected["balanced"])
    if directed:
        found = mining.status(q, **COLUMNS)
        assert found.consistent is own["status"] is expected["status_consistent"]
        assert found.order == expected["status_order_low_to_high"]
        assert own["disagree"]
    else:
        verdicts = {str(row["triangle"].count("-")): row["balanced"] for row in census}
        assert verdicts == expected["balanced_by_number_of_negative_edges"]


@pytest.mark.parametrize("seed", range(12))
def test_each_verdict_comes_with_its_proof(links, seed):
    edges = ratings(seed, 9, 5 + seed)
    q = links(edges)
    found = mining.balance(q, **COLUMNS)
    rows = [tuple(row.values()) for row in found.to_arrow().to_pylist()]
    assert found.balanced == splits(edges)
    if found.balanced:
        assert all(((u in found.camps[0]) == (v in found.camps[0])) == (s > 0) for u, v, s in edges)
    else:
        assert all((u, v, s) in edges or (v, u, s) in edges for u, v, s in rows)
        assert [v for _, v, _ in rows] == found.cycle[1:] + found.cycle[:1]
        assert len(set(found.cycle)) == len(rows) and math.prod(s for *_, s in rows) == -1
    found = mining.status(q, **COLUMNS)
    rows = [tuple(row.values()) for row in found.to_arrow().to_pylist()]
    assert found.consistent == has_order(edges)
    if found.consistent:
        assert all((dict(rows)[v] - dict(rows)[u]) * s > 0 for u, v, s in edges)
    else:
        assert set(rows) <= set(edges) and not has_order(rows)


@pytest.mark.parametrize(
    ("opposite", "camps"),
    [
        ("keep", None),
        ("negative", (["a"], ["b", "c"])),
        ("sum", (["a", "b", "c"], [])),
        ("drop", (["a", "b", "c"], [])),
    ],
)
def test_opposite_ratings(links, opposite, camps):
    q = links([("a", "b", 5), ("b", "a", -1), ("b", "c", 1), ("c", "c", -1), ("a", "c", 0)])
    found = mining.balance(q, **COLUMNS, opposite=opposite)
    assert found.camps == camps
    assert "both signs: 1." in found.summary and "oneself: 2." in found.summary


@pytest.mark.parametrize("sign", [False, "-", -0.1])
def test_ways_to_be_negative(links, sign):
    assert mining.balance(links([("a", "b", sign)]), **COLUMNS).camps == (["a"], ["b"])


@pytest.mark.parametrize("seed", range(3))
def test_the_census_equals_a_look_at_every_three_ties(links, seed):
    edges = ratings(seed, 8, 40)
    expected = Counter(
        (len({u for u, _, _ in three}), sum(s for *_, s in three), splits(three), has_order(three))
        for three in itertools.combinations(set(edges), 3)
        if sorted(Counter(node for edge in three for node in edge[:2]).values()) == [2, 2, 2]
    )
    census, found = mining.triangles(links(edges), **COLUMNS).to_arrow(), Counter()
    for row in census.to_pylist():
        text = row["triangle"]
        kind = (3 if "C→A" in text else 2, text.count("+") - text.count("-"))
        found[*kind, row["balanced"], row["status"]] += row["count"]
    assert len(census) == 12 and +found == expected
    assert sum(census["expected"].to_pylist()) == pytest.approx(1)


def test_bitcoin_triangles_equal_networkx(bitcoin):
    rows = bitcoin.drill_through("source", "target").to_arrow().to_pydict()
    graph = nx.Graph(zip(*rows.values(), strict=True))
    census = mining.triangles(bitcoin, **COLUMNS, directed=False, opposite="negative").to_arrow()
    assert sum(census["count"].to_pylist()) == sum(nx.triangles(graph).values()) // 3
    assert not mining.balance(bitcoin, **COLUMNS, opposite="drop").balanced


def test_bitcoin_signs_are_predicted_better_than_by_the_majority(bitcoin):
    metrics = mining.predict_signs(bitcoin, **COLUMNS, folds=3).metrics
    assert metrics["tested"] == 35_592
    assert metrics["accuracy"] > metrics["majority_share"] + 0.03 and metrics["auc"] > 0.9


def test_features_equal_plain_counts_of_the_known_ties(links):
    ties = read_ties(links(ratings(0, 8, 40)), *COLUMNS, "negative", directed=True)
    edges, train = list(zip(ties.u, ties.v, ties.sign, strict=True)), np.arange(0, len(ties), 2)
    found = features(ties, train, ties.triads(train)).to_pylist()
    for (u, v, s), row in zip(edges, found, strict=True):
        known = {edges[at] for at in train} - {(u, v, s)}
        expected = {
            "given_1": sum((u, w, 1) in known for w in range(8)),
            "received_-1": sum((w, v, -1) in known for w in range(8)),
            "triad_3": sum((u, w, 1) in known and (w, v, -1) in known for w in range(8)),
            "triad_8": sum((w, u, 1) in known and (v, w, 1) in known for w in range(8)),
        }
        assert {name: round(math.expm1(row[name])) for name in expected} == expected


def test_random_signs_cannot_be_predicted_even_if_they_are_mutual(links):
    edges = {tuple(sorted((u, v))): s for u, v, s in ratings(0, 100, 1500)}
    q = links([(*ends, s) for pair, s in edges.items() for ends in (pair, pair[::-1])])
    assert mining.predict_signs(q, **COLUMNS, folds=3).metrics["auc"] < 0.56


def test_two_camps_are_learned_and_missing_ratings_filled(links):
    pairs = {(u, v) for u, v, _ in ratings(0, 30, 500)} - {(0, 1), (0, 2)}
    q = links([(u, v, (-1) ** (u + v)) for u, v in sorted(pairs)] + [(0, 1, None), (0, 2, None)])
    metrics = mining.predict_signs(q, **COLUMNS, folds=3).metrics
    assert metrics["accuracy"] > 0.98 and metrics["balance_accuracy"] > 0.98
    found = mining.predict_signs(q, **COLUMNS, show="predictions").to_arrow().to_pydict()
    assert (found["target"], found["prediction"]) == ([1, 2], [-1, 1])


def test_a_pecking_order_is_predicted_by_status(links):
    q = links([(u, v, 1 if u < v else -1) for u, v, _ in ratings(0, 30, 900)])
    assert mining.predict_signs(q, **COLUMNS, folds=3).metrics["status_accuracy"] > 0.9


def test_signs_as_words_and_on_a_scale_without_negatives(links):
    def triangle(*signs):
        return links(list(zip("ABAC", "BCCD", signs, strict=True)))

    assert not mining.balance(triangle("Positive", "+", "negative", None), **COLUMNS).balanced
    with pytest.raises(OlapError, match="'ally', which is not a sign"):
        mining.balance(triangle("ally", "ally", "foe", None), **COLUMNS)
    q = triangle(1, 1, 0, 1)
    assert "'sign > 0'" in mining.balance(q, **COLUMNS).summary
    assert not mining.balance(q, **COLUMNS | {"sign": "sign > 0"}).balanced
