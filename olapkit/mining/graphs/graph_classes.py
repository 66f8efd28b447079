"""`classify_graphs`."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining.arithmetic import bits
from olapkit.mining.arrays import MISSING, Coded, Codes, Floats, encode
from olapkit.mining.classification.problem import MOST_CLASSES
from olapkit.mining.classification.tested import Tested
from olapkit.mining.classification.validation import plan_validation
from olapkit.mining.graphs.collection import COLUMNS, Collection, one_each, read_collection
from olapkit.mining.graphs.held_out import Algorithm, Trial
from olapkit.mining.graphs.network import scipy
from olapkit.mining.methods import method, within
from olapkit.mining.reading import no_data
from olapkit.mining.results import Mined
from olapkit.mining.thresholds import Support, least_count


class Chooser:
    """Chooses patterns as if it had mined the training graphs alone.

    One search serves every round: what is frequent among a round's graphs is in as many of all.
    """

    def __init__(
        self, graphs: Collection, y: Any, support: Support, fewest: int, **limits: Any
    ) -> None:
        self.y, self.support = y, support
        self.patterns = graphs.frequent(least_count(support, fewest), **limits)
        self.sizes = np.array([len(each.code) for each in self.patterns], np.int64)
        starts = np.cumsum([0, *(len(each.graphs) for each in self.patterns)])
        holders = np.concatenate([np.zeros(0, np.int32), *(each.graphs for each in self.patterns)])
        parts = (np.ones(len(holders), np.int8), holders, starts)
        self.holds = scipy("sparse").csr_array(parts, shape=(len(self.patterns), len(graphs)))

    def choose(self, train: Codes, most: int) -> tuple[list[int], Floats]:
        """The best by information gain. Of patterns in the same graphs, the smallest stands."""
        classes = np.zeros((len(self.y), self.y.max() + 1))
        classes[train, self.y[train]] = 1
        inside, totals = self.holds @ classes, classes.sum(axis=0)
        gains = (bits(totals) - bits(inside) - bits(totals - inside)).round(9) / len(train)
        is_frequent = inside.sum(axis=1) >= least_count(self.support, len(train))
        order, is_train = np.lexsort((self.sizes, -gains)), classes.sum(axis=1) > 0
        chosen: dict[bytes, int] = {}
        for at in order[is_frequent[order]].tolist():
            holders = self.patterns[at].graphs
            chosen.setdefault(holders[is_train[holders]].tobytes(), at)
            if len(chosen) == most:
                break
        if not chosen:
            raise no_data("No subgraph is frequent in the training graphs.", "lower 'min_support'.")
        return list(chosen.values()), gains[list(chosen.values())]

    def features(self, train: Codes, most: int) -> pa.Table:
        held = self.holds[self.choose(train, most)[0]].toarray().astype(np.float64)
        return pa.table({f"pattern_{at}": each for at, each in enumerate(held)})


@method
def classify_graphs(
    q: Query,
    *,
    label: str = "graph_label",
    graph: str = "graph",
    source: str = "source",
    target: str = "target",
    source_label: str | None = None,
    target_label: str | None = None,
    edge_label: str | None = None,
    directed: bool = False,
    min_support: Support = "20%",
    max_edges: int | None = None,
    max_patterns: int = 100_000,
    features: int = 50,
    algorithm: Algorithm = "logistic",
    folds: int = 10,
    show: Literal["metrics", "confusion", "patterns", "predictions"] = "metrics",
    seed: int = 0,
) -> Mined:
    """Learn the class of a graph from the frequent subgraphs that it holds.

    In each fold, the training graphs alone decide which patterns are frequent and which are
    chosen (Deshpande, Kuramochi and Karypis, 2003).

    Args:
        label: The class of an edge's graph.
        graph: The graph that an edge belongs to.
        source: One end of the edge, as a vertex of its graph.
        target: The other end.
        source_label: The label of the source, as in `subgraphs`.
        target_label: The label of the target.
        edge_label: The label of the edge.
        directed: Tell an edge from its reverse.
        min_support: The fewest training graphs that hold a pattern, as a count or a share.
        max_edges: The most edges in a pattern.
        max_patterns: Stop with an error if more than these are frequent.
        features: How many patterns to keep, by information gain.
        algorithm: One of those of `classify`.
        folds: The number of folds.
        show: With `patterns`, those that all labelled graphs choose. With `predictions`, the
            likely class of each graph that has none.
        seed: Decides the folds.

    Examples:
        olapkit mine classify-graphs molecules.gspan --min-support 10% --show patterns
    """
    within("folds", folds, 2)
    within("features", features, 1, 2000)
    names = (graph, source, target, source_label, target_label, edge_label)
    columns = dict(zip(COLUMNS, names, strict=True)) | {"class": label}
    graphs = read_collection(q, columns, directed=directed)
    classes = _classes(graphs, label)
    trial, y = Trial(q, classes, algorithm, seed), classes.codes
    known, asked = np.flatnonzero(y != MISSING), np.flatnonzero(y == MISSING)
    plan = plan_validation("k-fold", folds, None, seed, len(known), False)
    splits = [(known[a], known[b]) for a, b in plan.splits(y[known].astype(np.int64))]
    fewest = min(len(a) for a, _ in splits) if show in ("metrics", "confusion") else len(known)
    chooser = Chooser(graphs, y, min_support, fewest, max_edges=max_edges, most=max_patterns)
    if show == "patterns":
        chosen, gains = chooser.choose(known, features)
        held = chooser.holds[chosen].toarray()
        shares = {
            f"in_{name}": held[:, y == at].mean(axis=1)
            for at, name in enumerate(trial.problem.classes)
        }
        texts = graphs.describe([chooser.patterns[at] for at in chosen])["pattern"]
        formats = dict.fromkeys(shares, ".1%") | {"gain": ".3f"}
        return Mined(q, pa.table({"pattern": texts, "gain": gains, **shares}), "", formats)
    if show == "predictions":
        rows = chooser.features(known, features)
        model = trial.fit(rows, known)
        outcome = model.outcome(model.scores(rows.take(asked)))
        table = pa.table({"graph": graphs.graphs.decode(asked), **outcome})
        return Mined(q, table, f"Graphs without a class: {len(asked):,}.")
    goal = 1 if len(classes.members) == 2 else None
    model, evaluation = trial.test(lambda train: chooser.features(train, features), plan, splits)
    result = Tested(q, model, evaluation, goal, {"rows": len(known), "unlabelled": len(asked)})
    result.summary = (
        f"{algorithm} predicts {label} of {len(known):,} graphs from up to {features} subgraphs.\n"
        f"Tested by {plan}. Precision and recall are {result.averaging}."
    )
    return result.confusion() if show == "confusion" else result


def _classes(graphs: Collection, name: str) -> Coded:
    coded = encode(graphs.columns["class"])
    y, clash = one_each(graphs.graphs.codes, coded.codes, len(graphs))
    if clash is not None:
        cause = f"The edges of graph '{graphs.graphs.members[clash]}' differ in '{name}'."
        raise OlapError("bad-value", cause, "name a column of the whole graph.", Place("label"))
    if len(coded.members) < 2:
        cause = f"The graphs have fewer than two values of '{name}'."
        raise no_data(cause, "name their class with 'label'. In gSpan's format: 't # 0 CLASS'.")
    if len(coded.members) > MOST_CLASSES:
        cause = f"'{name}' has more than {MOST_CLASSES} classes."
        raise OlapError("too-many-classes", cause, "predict a coarser level.", Place("label"))
    return Coded(y, coded.members)
