"""Tests a classifier whose features must be made afresh from each round's training rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import require
from olapkit.mining.arrays import Coded, Codes
from olapkit.mining.classification.classifier import Classifier
from olapkit.mining.classification.estimators import refuse_quadratic
from olapkit.mining.classification.evaluation import Evaluation
from olapkit.mining.classification.features import Feature
from olapkit.mining.classification.learning import Learner
from olapkit.mining.classification.problem import Problem
from olapkit.mining.classification.results import Classification
from olapkit.mining.classification.scoring import ClassScores
from olapkit.mining.classification.settings import Settings
from olapkit.mining.classification.validation import Validation
from olapkit.mining.columns import texts
from olapkit.mining.results import Mined

Algorithm: TypeAlias = Literal[
    "logistic", "c45", "naive-bayes", "svm", "mlp", "knn", "random-forest", "boosting"
]
Featurize: TypeAlias = Callable[[Codes], pa.Table]
"""From the training rows to the features of all rows."""


class Tested(Mined):
    """Rows of `metric` and `value`, from held-out rows."""

    def __init__(self, scores: Classification, summary: str) -> None:
        super().__init__(scores.query, scores.table, summary)
        self.metrics, self._scores = scores.metrics, scores
        self.confusion, self.roc, self.folds = scores.confusion, scores.roc, scores.folds

    def plot(self, kind: str | None = None, title: str = "") -> Any:
        """Draw `roc` or `confusion`."""
        return self._scores.plot("confusion" if kind == "confusion" else "roc", title)


class Trial:
    """An algorithm of `classify`, and the class of each row."""

    def __init__(self, q: Query, labels: Coded, algorithm: Algorithm, seed: int) -> None:
        self.y, self.algorithm = labels.codes.astype(np.float64), algorithm
        self.settings, rows = Settings(seed), int(np.sum(labels.codes >= 0))
        refuse_quadratic(algorithm, self.settings, rows)
        require("scipy.linalg", "mining")  # loads a BLAS of its own
        self._pools = require("threadpoolctl", "mining").ThreadpoolController()
        classes = texts(labels.members).to_pylist()
        counts = (rows, len(self.y) - rows, list[str](), "", rows)
        self.problem = Problem(q, q, "class", (), (), labels.members, classes, *counts)

    def fit(self, features: pa.Table, train: Codes) -> Classifier:
        listed = tuple(Feature(name, name, "number") for name in features.column_names)
        learner = Learner(replace(self.problem, features=listed), self.algorithm, self.settings, ())
        # The features are few, so the threads of BLAS would mostly wait for each other.
        with self._pools.limit(limits=1, user_api="blas"):
            return learner.fit(features.take(train), self.y[train])

    def test(
        self,
        featurize: Featurize,
        plan: Validation,
        splits: Iterable[tuple[Codes, Codes]],
        goal: int | None,
    ) -> Classification:
        """Precision and recall are those of the class `goal`, or else their means."""
        evaluation = Evaluation(plan, ClassScores(len(self.problem.classes)), (plan,))
        for train, test in splits:
            features = featurize(train)
            model = self.fit(features, train)
            evaluation.test(model, [(features.take(test), self.y[test])])
        return Classification(self.problem, model, evaluation, features, goal, 1.0)
