"""Tests a classifier whose features must be made afresh from each round's training rows."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, TypeAlias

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
from olapkit.mining.classification.scoring import ClassScores
from olapkit.mining.classification.settings import Settings
from olapkit.mining.classification.validation import Validation
from olapkit.mining.columns import texts

Algorithm: TypeAlias = Literal[
    "logistic", "c45", "naive-bayes", "svm", "mlp", "knn", "random-forest", "boosting"
]
Featurize: TypeAlias = Callable[[Codes], pa.Table]
"""From the training rows to the features of all rows."""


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
    ) -> tuple[Classifier, Evaluation]:
        """The last round's model, and the scores of all rounds."""
        identity = plan, zlib.crc32(self.y.data)
        evaluation = Evaluation(plan, ClassScores(len(self.problem.classes)), identity)
        for train, test in splits:
            features = featurize(train)
            model = self.fit(features, train)
            evaluation.test(model, [(features.take(test), self.y[test])])
        return model, evaluation
