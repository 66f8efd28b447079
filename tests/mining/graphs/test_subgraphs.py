import gzip
import itertools
import random
from collections import Counter, defaultdict

import networkx as nx
import numpy as np
import pytest

import olapkit
from olapkit import OlapError, mining
from olapkit.mining.graphs import gspan
from olapkit.mining.graphs.collection import COLUMNS, read_collection
from olapkit.mining.graphs.graph_classes import Chooser


def read_file(path):
    source = {"path": str(path), "format": "gspan"}
    return olapkit.build({"facts": {"graphs": {"source": source}}}).cube()


def random_rows(seed, graphs=6, vertices=4, edges=7, labels="CN"):
    draw, rows = random.Random(seed), []
    for graph in range(graphs):
        own = draw.choices(labels, k=vertices)
        for _ in range(edges):
            u, v = draw.choices(range(vertices), k=2)
            rows.append((graph, u, v, own[u], own[v], draw.choice("sssd")))
    return rows


def canonical(edges, labels, directed):
    vertices = {vertex for edge in edges for vertex in edge[:2]}
    ends = tuple if directed else sorted
    return min(
        (
            tuple(labels[vertex] for vertex in order),
            tuple(sorted((*ends((order.index(u), order.index(v))), e) for u, v, e in edges)),
        )
        for order in itertools.permutations(vertices)
    )


def parts(row):
    return [tuple(link.values()) for link in row["links"]], row["labels"]


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(6))
def test_patterns_equal_all_connected_sets_of_edges(links, seed, directed):
    rows, least = (
        random_rows(seed, vertices=4 + seed % 2, labels="CN"[: 1 + seed % 3]),
        1 + seed // 4,
    )
    expected = defaultdict(set)
    for graph, own in itertools.groupby(rows, lambda row: row[0]):
        own = list(own)
        labels = {row[at]: row[at + 2] for row in own for at in (1, 2)}
        edges = {(*(r[1:3] if directed else sorted(r[1:3])), r[5]) for r in own}
        for size in range(1, len(edges) + 1):
            for some in itertools.combinations(edges, size):
                if nx.is_connected(nx.Graph([edge[:2] for edge in some])):
                    expected[canonical(some, labels, directed)].add(graph)
    found = mining.subgraphs(links(rows, COLUMNS), min_support=least, directed=directed)
    listed = [(canonical(*parts(r), directed), r["graphs"]) for r in found.to_arrow().to_pylist()]
    assert sorted(listed) == sorted((k, sorted(g)) for k, g in expected.items() if len(g) >= least)


def test_compound_422_gives_the_932_published_patterns(reference_data):
    def labelled(edges, labels):
        graph = nx.Graph([(u, v, {"label": label}) for u, v, label in edges])
        nx.set_node_attributes(graph, dict(enumerate(labels)), "label")
        return graph

    published, folder = defaultdict(list), reference_data / "graphs"
    text = gzip.decompress((folder / "Compound_422.support0.2.patterns.gz").read_bytes()).decode()
    for block in text.strip().split("\n\n"):
        lines = [line.split() for line in block.splitlines()]
        edges = [(int(w[1]), int(w[2]), w[3]) for w in lines if w[0] == "e"]
        graph = labelled(edges, [w[2] for w in lines if w[0] == "v"])
        published[len(edges), *map(int, lines[-1][1:])].append(graph)
    counts = Counter(len(key) > 85 for key, graphs in published.items() for _ in graphs)
    q = read_file(folder / "Compound_422.gz")
    found = mining.subgraphs(q, min_support=84).to_arrow().to_pylist()
    assert len(found) == counts.total() == 932
    for row in found:
        own, rivals = labelled(*parts(row)), published[row["edges"], *row["graphs"]]
        same = [g for g in rivals if nx.is_isomorphic(own, g, dict.__eq__, dict.__eq__)]
        assert len(same) == 1
        rivals.remove(same[0])
    # 84 is 19.9% of 422, so a support of 20% takes 85.
    assert len(mining.subgraphs(q, min_support="20%")) == counts[True]


def test_vertices_without_labels_are_known_by_their_names(links):
    rows = [(1, "home", "cart"), (1, "cart", "pay"), (2, "home", "cart"), (2, "cart", "pay")]
    found = mining.subgraphs(links(rows, COLUMNS), directed=True, min_edges=2)
    assert found.to_arrow()["pattern"].to_pylist() == ["(0:cart)<-(1:home), (0)->(2:pay)"]


def test_a_vertex_with_two_labels_is_refused(links):
    with pytest.raises(OlapError, match="'1' of graph '7' has two labels"):
        mining.subgraphs(links([(7, 0, 1, "C", "O"), (7, 1, 2, "N", "C")], COLUMNS))


def test_explosions_are_refused(links, monkeypatch):
    star = links([(0, 0, leaf, "C", "C") for leaf in range(1, 30)], COLUMNS)
    assert len(mining.subgraphs(star, max_edges=3)) == 3
    with pytest.raises(OlapError, match="More than 2 subgraphs"):
        mining.subgraphs(star, max_patterns=2)
    monkeypatch.setattr(gspan, "MOST_CELLS", 10**6)
    with pytest.raises(OlapError, match="too many ways"):
        mining.subgraphs(star)


def test_the_text_format(tmp_path):
    path = tmp_path / "some.gspan"
    path.write_text("t # 1 acid\nv 0 C\nv 1 N\nv 2 NA\ne 0 1 double\n\nt # 2\nt # -1\n")
    rows = olapkit.open(path).cube().drill_through().to_arrow().to_pylist()
    assert [tuple(row.values()) for row in rows] == [
        (1, "acid", 0, 1, "C", "N", "double"),
        (1, "acid", 2, None, "NA", None, None),
        (2, None, None, None, None, None, None),
    ]
    assert mining.subgraphs(olapkit.open(path).cube()).to_arrow()["support"].to_pylist() == [0.5]


@pytest.mark.parametrize(
    "text",
    ["\n\nv 0 C", "t # 0\nv 0 C\ne 0 1 1", "t # 0\nv 0 C\nv 0 O", "t # 0\n\nt # 0", "t # 0\n\nv 1"],
)
def test_a_faulty_line_is_named(tmp_path, text):
    (tmp_path / "bad").write_text(text)
    with pytest.raises(OlapError) as caught:
        read_file(tmp_path / "bad")
    assert (caught.value.code, caught.value.place.line) == ("bad-graph", 3)


def test_a_planted_subgraph_decides_the_class(links):
    rows = random_rows(0, graphs=42, edges=4)
    for graph in range(42):  # both classes have both edges, and only in one do they meet
        rows += [(graph, 10, 11, "S", "O", "s"), (graph, 11 + graph % 2, 13, "O", "P", "s")]
    classes = [["joined", "apart"][graph % 2] for graph in range(40)] + [None, None]
    q = links([(*row, classes[row[0]]) for row in rows], (*COLUMNS, "graph_label"))
    assert mining.classify_graphs(q, folds=4, algorithm="c45").metrics["accuracy"] == 1
    best = mining.classify_graphs(q, show="patterns").to_arrow().to_pylist()[0]
    assert tuple(best.values()) == ("(0:O)-[s]-(1:P), (0)-[s]-(2:S)", 1, 0, 1)
    found = mining.classify_graphs(q, show="predictions").to_arrow().to_pydict()
    assert (found["graph"], found["prediction"]) == ([40, 41], ["joined", "apart"])


def test_a_round_chooses_what_its_training_graphs_alone_would(links):
    rows, y = random_rows(1, graphs=30), np.arange(30) % 2

    def chosen(count):
        q = links([row for row in rows if row[0] < count], COLUMNS)
        graphs = read_collection(q, dict(zip(COLUMNS, COLUMNS, strict=True)), directed=False)
        chooser = Chooser(graphs, y[:count], "15%", 20, max_edges=None, most=10**4)
        best, _ = chooser.choose(np.arange(20), 15)
        return graphs.describe([chooser.patterns[at] for at in best])["pattern"]

    assert len(chosen(20)) == 15 and chosen(30) == chosen(20)


def test_random_classes_cannot_be_predicted(links):
    draw = random.Random(0)
    classes = draw.choices("ab", k=200)
    rows = [(*row, classes[row[0]]) for row in random_rows(2, 200, 6, 9, "CNO")]
    found = mining.classify_graphs(links(rows, (*COLUMNS, "graph_label")), min_support=3, folds=4)
    assert found.metrics["auc"] < 0.62


@pytest.mark.parametrize(
    ("shared", "words"),
    [(nx.complete_graph(12), "More than 100,000"), (nx.path_graph(2000), "more than 100 edges")],
)
def test_a_hopeless_search_is_refused_early(links, monkeypatch, shared, words):
    q = links([(graph, *edge) for graph in (1, 2) for edge in shared.edges], COLUMNS)
    seen, search = [], gspan.search
    monkeypatch.setattr(gspan, "search", lambda *a: (seen.append(p) or p for p in search(*a)))
    with pytest.raises(OlapError, match=words):
        mining.subgraphs(q)
    assert len(seen) < 500


@pytest.mark.parametrize("seed", range(5))
def test_a_search_that_just_fits_is_not_refused(links, monkeypatch, seed):
    monkeypatch.setattr("olapkit.mining.graphs.collection._PAUSE", 1)
    q = links(random_rows(seed, graphs=1), COLUMNS)
    count = len(mining.subgraphs(q, directed=seed % 2 == 1))
    assert len(mining.subgraphs(q, directed=seed % 2 == 1, max_patterns=count)) == count


def test_a_file_whose_name_has_no_format_is_told_what_to_be_called(tmp_path):
    (tmp_path / "Compound.gz").write_bytes(gzip.compress(b"t # 0\nv 0 C\nv 1 O\ne 0 1 1\n"))
    with pytest.raises(OlapError, match=r"\.gspan\.gz"):
        olapkit.open(tmp_path / "Compound.gz")
    renamed = (tmp_path / "Compound.gz").rename(tmp_path / "Compound.gspan.gz")
    assert len(mining.subgraphs(olapkit.open(renamed).cube())) == 1
