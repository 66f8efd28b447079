import itertools
import random
from decimal import Decimal

import networkx as nx
import pytest
from sklearn.metrics import roc_auc_score

import olapkit
from olapkit import OlapError, mining
from olapkit.mining.graphs import network

ENDS = {"source": "source", "target": "target"}
SCORES = {
    "adamic-adar": nx.adamic_adar_index,
    "jaccard": nx.jaccard_coefficient,
    "resource-allocation": nx.resource_allocation_index,
    "preferential-attachment": nx.preferential_attachment,
    "common-neighbours": lambda g, pairs: (
        (u, v, len(nx.common_neighbors(g, u, v))) for u, v in pairs
    ),
}


def as_dict(result):
    return dict(zip(*result.to_arrow().to_pydict().values(), strict=True))


@pytest.mark.parametrize(("directed", "around"), [(True, []), (False, []), (True, [3, 7])])
def test_pagerank_equals_networkx(links, directed, around):
    draw = random.Random(0)
    edges = [(draw.randrange(25), draw.randrange(30), draw.randrange(5)) for _ in range(120)]
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    graph.add_weighted_edges_from(edges)
    expected = nx.pagerank(graph, 0.85, dict.fromkeys(around, 1) or None, 1000, 1e-14)
    found = mining.pagerank(links(edges), **ENDS, weight="sign", directed=directed, around=around)
    assert as_dict(found) == pytest.approx(expected, abs=1e-10)


def test_members_of_two_dimensions_are_different_nodes(galaxy):
    q = galaxy.cube("returns")
    nodes = as_dict(mining.pagerank(q, source="customer.id", target="product_id"))
    assert {"customer 600", "product 40"} <= set(nodes)


def test_a_negative_weight_is_refused(links):
    with pytest.raises(OlapError, match="negative"):
        mining.pagerank(links([(1, 2, -1)]), **ENDS, weight="sign")


@pytest.mark.parametrize("algorithm", ["louvain", "label-propagation", "girvan-newman"])
def test_planted_communities_are_found(links, algorithm):
    graph = nx.ring_of_cliques(4, 6)
    found = mining.communities(links(graph.edges), **ENDS, algorithm=algorithm)
    assert as_dict(found) == {node: node // 6 + 1 for node in graph}
    assert found.modularity == pytest.approx(4 * (15 / 64 - (32 / 128) ** 2))


def test_louvain_nears_the_best_modularity_of_the_karate_club(links):
    found = mining.communities(links(nx.karate_club_graph().edges), **ENDS)
    assert 0.41 < found.modularity < 0.4199  # the optimum is 0.4198 (Brandes et al., 2008)


@pytest.mark.parametrize("score", SCORES)
def test_links_and_their_held_out_scores_equal_networkx(links, monkeypatch, score):
    monkeypatch.setattr(network, "_BLOCK", 100)
    graph = nx.powerlaw_cluster_graph(40, 3, 0.6, seed=1)
    edges = random.Random(0).sample(list(graph.edges), 100)
    q = links([(*edge, day) for day, edge in enumerate(edges)] + [(*edges[0], 200)])
    found = mining.predict_links(q, **ENDS, score=score, top=15, time="sign", test_share="20%")

    def best(known):
        pairs = [sorted(p) for p in nx.non_edges(known) if nx.common_neighbors(known, *p)]
        return sorted(SCORES[score](known, pairs), key=lambda r: (-round(r[2], 9), r))[:15]

    whole, before = nx.Graph(edges), nx.Graph(edges[:80])
    rows = [tuple(row.values()) for row in found.to_arrow().to_pylist()]
    assert rows == [pytest.approx(each) for each in best(whole)]
    pairs = [p for p in itertools.combinations(before, 2) if not before.has_edge(*p)]
    scores = [round(each, 9) for *_, each in SCORES[score](before, pairs)]
    auc = roc_auc_score([whole.has_edge(*pair) for pair in pairs], scores)
    assert found.metrics["auc"] == pytest.approx(auc)
    assert found.metrics["precision"] == sum(whole.has_edge(u, v) for u, v, _ in best(before)) / 15


def test_random_links_cannot_be_predicted(links):
    q = links(nx.gnm_random_graph(600, 12_000, seed=0).edges)
    scores = mining.predict_links(q, **ENDS, show="scores").to_arrow()
    assert scores["auc"].to_pylist() == pytest.approx([0.5] * 5, abs=0.04)


@pytest.mark.parametrize("flights", [[(1, 3), (2, 3), (3, 1)], [(1, 3), (3, 2), (3, None)]])
@pytest.mark.parametrize("by", [(), ("origin.city", "goal.city")])
def test_a_member_is_one_node_in_both_roles_and_its_namesake_another(tmp_path, flights, by):
    (tmp_path / "c.csv").write_text("id,state,city\n1,OR,Portland\n2,ME,Portland\n3,MA,Boston\n")
    (tmp_path / "f.csv").write_text("a,b\n" + "".join(f"{a},{b or ''}\n" for a, b in flights))
    city = {"source": str(tmp_path / "c.csv"), "key": "id", "hierarchies": {"h": ["state", "city"]}}
    roles = {"origin": {"dimension": "city", "via": "a"}, "goal": {"dimension": "city", "via": "b"}}
    fact = {"source": str(tmp_path / "f.csv"), "dimensions": roles}
    q = olapkit.build({"dimensions": {"city": city}, "facts": {"flights": fact}}).cube().by(*by)
    found = mining.pagerank(q, source="origin.city", target="goal.city").to_arrow().to_pydict()
    names = {1: "Portland (OR)", 2: "Portland (ME)", 3: "Boston"}
    expected = nx.pagerank(
        nx.DiGraph((names[a], names[b]) for a, b in flights if b), 0.85, None, 999
    )
    assert dict(zip(*found.values(), strict=True)) == pytest.approx(expected, abs=1e-4)


def test_a_whole_number_is_the_node_of_its_decimal(links):
    q = links([(1, Decimal("2.0")), (2, Decimal("1.0")), (2, Decimal("6.5"))])
    assert sorted(mining.pagerank(q, **ENDS).to_arrow()["node"].to_pylist()) == [1, 2, 6.5]
