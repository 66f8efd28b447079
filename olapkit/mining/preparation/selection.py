"""Feature selection: keep the columns that say most about a target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, require
from olapkit.mining import columns as cols
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.preparation import cuts
from olapkit.mining.preparation.steps import Step, Training, Transform, expect

Selecting = Literal["information", "chi-square", "forward", "backward", "tree"]
MODEL_ROWS = 5000
MOST_STEPWISE = 60


@dataclass(frozen=True)
class Select(Step):
    """Keep the `k` best columns, by default half of them. Rows without a target are left out.

    `information` and `chi-square` score each column alone, with numbers in ten bins and a
    correction for the number of categories. `forward` and `backward` add or drop one column at a
    time by a decision tree's cross-validated score. `tree` asks how much a forest's score on
    held-out rows falls when a column is shuffled.
    """

    method: Selecting = "information"
    columns: Sequence[str] = ()
    k: int | None = None

    def check(self) -> None:
        expect(self.k is None or self.k >= 1, "k", self.k, "1 or more")

    def fit(self, data: Training) -> list[Transform]:
        names = [name for name in data.columns(self.columns) if name != data.target]
        labelled = ~cols.is_missing(data.labels(self.method))
        if not names or not labelled.any():
            return []
        table, target = data.table.filter(labelled), data.labels(self.method).filter(labelled)
        k = min(self.k or (len(names) + 1) // 2, len(names))
        if self.method in ("information", "chi-square"):
            classes = _binned(target)
            scores = np.array([self._score(_binned(table[name]), classes) for name in names])
        else:
            scores = self._by_model(table.select(names), target, k, data.seed)
        order = np.argsort(-scores, kind="stable")
        return [Choice([names[at] for at in order], scores[order].tolist(), k)]

    def _score(self, values: Codes, classes: Codes) -> float:
        """Adjusted mutual information, or Cramér's V with Bergsma's correction."""
        counts = require("sklearn.metrics.cluster", "mining").contingency_matrix(
            values, classes, sparse=True
        )
        (height, width), size = counts.shape, len(values)
        if min(height, width) < 2 or max(height, width) == size:
            return 0.0
        if self.method == "information":
            metrics = require("sklearn.metrics", "mining")
            return max(float(metrics.adjusted_mutual_info_score(classes, values)), 0.0)
        cells = counts.tocoo()
        margins = (
            np.asarray(counts.sum(1)).ravel()[cells.row]
            * np.asarray(counts.sum(0)).ravel()[cells.col]
        )
        excess = (cells.data**2.0 / margins).sum() - 1 - (height - 1) * (width - 1) / (size - 1)
        room = min(n - (n - 1) ** 2 / (size - 1) - 1 for n in (height, width))
        return float(np.sqrt(max(excess, 0) / room))

    def _by_model(self, table: pa.Table, target: Any, k: int, seed: int) -> Floats:
        if table.num_rows < 10:
            cause = f"The method '{self.method}' needs 10 rows with a target, to hold some out."
            raise OlapError("too-few-rows", cause, "use the method 'information'.")
        rows = np.random.default_rng(seed).permutation(table.num_rows)[:MODEL_ROWS]
        table, target = table.take(rows), target.take(rows)
        values = np.column_stack(
            [
                cols.finite_floats(c) if cols.is_number(c.type) else cols.codes(c)
                for c in table.columns
            ]
        ).astype(float)
        numeric = cols.is_number(target.type) and len(target.unique()) > 10
        labels = cols.finite_floats(target) if numeric else cols.codes(target)
        task = "Regressor" if numeric else "Classifier"
        if self.method == "tree":
            forest = getattr(require("sklearn.ensemble", "mining"), f"RandomForest{task}")
            cut = len(rows) * 2 // 3
            model = forest(50, random_state=seed).fit(values[:cut], labels[:cut])
            found = require("sklearn.inspection", "mining").permutation_importance(
                model, values[cut:], labels[cut:], n_repeats=3, random_state=seed
            )
            return np.asarray(found.importances_mean)
        if k == table.num_columns:
            return np.ones(k)
        if table.num_columns > MOST_STEPWISE:
            cause = f"Stepwise selection takes at most {MOST_STEPWISE} columns."
            raise OlapError("too-large", cause, "use the method 'tree' or 'information'.")
        tree = getattr(require("sklearn.tree", "mining"), f"DecisionTree{task}")
        search = require("sklearn.feature_selection", "mining").SequentialFeatureSelector(
            tree(max_depth=8, min_samples_leaf=1 + len(rows) // 200, random_state=seed),
            n_features_to_select=k,
            direction=self.method,
            cv=require("sklearn.model_selection", "mining").KFold(3),
        )
        return np.asarray(search.fit(values, labels).get_support(), float)


@dataclass(frozen=True)
class Choice(Transform, kind="choice"):
    """Keeps the first `k` of the `ranked` columns. New rows need not have the others."""

    ranked: list[str]
    scores: list[float]
    k: int

    @property
    def reads(self) -> Sequence[str]:
        return self.ranked[: self.k]

    def apply(self, table: pa.Table) -> pa.Table:
        return table.select([n for n in table.column_names if n not in self.ranked[self.k :]])

    def __str__(self) -> str:
        scored = [
            f"{name} ({score:.3g})" for name, score in zip(self.ranked, self.scores, strict=True)
        ]
        return (
            f"kept {', '.join(scored[: self.k])}; dropped {', '.join(scored[self.k :]) or 'none'}"
        )


def _binned(column: Any) -> Codes:
    """Categories, or a number's ten bins. Missing values make one more."""
    if not cols.is_number(column.type):
        return cols.codes(column)
    values = cols.finite_floats(column)
    gaps = np.isnan(values)
    return np.where(
        gaps, -1, np.searchsorted(cuts.by_frequency(values[~gaps], 10), values, "right")
    )
