"""The result of `classify`: held-out scores, the model, and ways to look into it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place, require, suggest
from olapkit.mining.classification import describing, explaining
from olapkit.mining.classification.classifier import Classifier
from olapkit.mining.classification.covering import RuleList
from olapkit.mining.classification.evaluation import Evaluation
from olapkit.mining.classification.predicting import predict
from olapkit.mining.classification.problem import Problem
from olapkit.mining.classification.scoring import ClassScores, Metrics, NumberScores
from olapkit.mining.classification.trees import Tree
from olapkit.mining.methods import bad_value, within
from olapkit.mining.results import Mined
from olapkit.output import charts
from olapkit.schema.model import spelling

_SHOWN_LINES, _SHOWN_FEATURES = 40, 20
_MOST_PAIRED = 8
_PICTURES = ("roc", "confusion", "importance", "errors")


class Classification(Mined):
    """Rows of `metric` and `value`, from held-out rows. `model` has learned from all rows."""

    def __init__(
        self,
        problem: Problem,
        model: Classifier,
        evaluation: Evaluation,
        sample: pa.Table,
        positive: int | None,
        beta: float,
    ) -> None:
        self.model, self.evaluation = model, evaluation
        self._sample, self._positive, self._beta = sample, positive, beta
        counts = {"rows": problem.rows, "unlabelled": problem.unlabelled}
        self.metrics: Metrics = {**evaluation.metrics(positive, beta), **counts}
        super().__init__(problem.query, metric_rows(self.metrics), self._summary(problem))

    def predict(self, q: Query, **options: Any) -> Mined:
        """Predictions for another slice. The options are those of `mining.predict`."""
        return predict(q, model=self.model, **options)

    def confusion(self) -> Mined:
        """Held-out rows by `actual` class, with a column for each predicted class."""
        names = self.model.classes
        first = "actual class" if "actual" in names else "actual"
        columns = [self.model.labels, *self._class_scores().confusion.T]
        return self._part(pa.table(columns, names=[first, *names]))

    def by_class(self) -> Mined:
        """Each class's precision, recall, specificity, F-beta and AUC against the rest."""
        scores = self._class_scores()
        rows = [scores.of_class(at, self._beta) for at in range(len(scores.confusion))]
        columns = {name: pa.array([row[name] for row in rows], pa.float64()) for name in rows[0]}
        sizes = scores.confusion.sum(axis=1)
        return self._part(pa.table({"class": self.model.labels, "tested": sizes, **columns}))

    def roc(self, positive: Any = None) -> Mined:
        """The ROC curve of a class: by default the positive one, or else each in turn."""
        chosen = self._positive if positive is None else class_number(self.model.classes, positive)
        scores, parts = self._class_scores(), []
        for at in range(len(scores.confusion)) if chosen is None else [chosen]:
            curve = [pa.array(each, from_pandas=True) for each in scores.roc(at)]
            names = ["class", "threshold", "false_positive_rate", "true_positive_rate"]
            parts.append(pa.table([[self.model.classes[at]] * len(curve[0]), *curve], names=names))
        return self._part(pa.concat_tables(parts))

    def folds(self) -> Mined:
        """Each round's test rows and score."""
        sizes, scores = zip(*self._tested().rounds, strict=True)
        numbers, main = range(1, len(sizes) + 1), self.evaluation.scores.main
        return self._part(pa.table({"fold": numbers, "tested": sizes, main: scores}))

    def compare(self, other: Classification) -> Mined:
        """A two-sided paired t-test of this model's scores less another's, on the same folds."""
        if self._tested().identity != other._tested().identity:
            cause = "The two models were not tested on the same rows."
            fix = "give both the same query, target, validation, folds, max_rows and seed."
            raise OlapError("bad-value", cause, fix)
        ours, theirs = (np.array(each.evaluation.rounds)[:, 1] for each in (self, other))
        if len(ours) < 2:
            raise OlapError("bad-value", "A t-test needs several rounds.", "give 'folds'.")
        mean, spread = float(np.mean(ours - theirs)), float(np.std(ours - theirs, ddof=1))
        if spread > 1e-15:
            t = mean / spread * math.sqrt(len(ours))
        else:
            t = math.copysign(math.inf, mean) if abs(mean) > 1e-15 else 0.0
        p = 2 * float(require("scipy.special", "mining").stdtr(len(ours) - 1, -abs(t)))
        main, names = self.evaluation.scores.main, [self.model.algorithm, other.model.algorithm]
        names = names if names[0] != names[1] else ["first", "second"]
        better = names[(mean > 0) != (main == "accuracy")]
        verdict = f"{better} is better" if p < 0.05 else "The difference could be chance"
        metrics: Metrics = {
            f"{main}_{names[0]}": float(ours.mean()),
            f"{main}_{names[1]}": float(theirs.mean()),
            "difference": mean,
            "t": t if math.isfinite(t) else None,
            "degrees_of_freedom": len(ours) - 1,
            "p_value": p,
        }
        summary = f"{verdict}: p = {p:.3g} in a paired t-test over {self.evaluation.validation}."
        return Mined(self.query, metric_rows(metrics), summary)

    def importance(self, repeats: int = 5) -> Mined:
        """The accuracy lost, or RMSE gained, on held-out rows when each feature is scrambled."""
        within("repeats", repeats, 1, 1000)
        held_out, seed = self._tested().held_out, self.evaluation.validation.seed
        return self._part(explaining.importance(held_out, self._sample, repeats, seed))

    def partial_dependence(self, feature: str, other: str | None = None, points: int = 20) -> Mined:
        """The mean prediction at each value of a feature, or of two."""
        within("points", points, 2, 100)
        features = dict.fromkeys(map(self.model.feature, [feature, *([other] if other else [])]))
        table = explaining.partial_dependence(self.model, self._sample, list(features), points)
        return self._part(table) if len(features) > 1 else _Curves(self.query, table)

    def interactions(self, features: Sequence[str] = ()) -> Mined:
        """How far each pair acts together. By default: pairs of the eight most important."""
        names = [self.model.feature(name).name for name in features] or self._sample.column_names
        if not features and len(names) > _MOST_PAIRED:
            names = self.importance(2).table["feature"].to_pylist()[:_MOST_PAIRED]
        names = list(dict.fromkeys(names))
        return self._part(explaining.interactions(self.model, self._sample, names))

    def tree(self) -> str:
        """The whole tree as text. A leaf shows (training rows/those of other classes)."""
        return "\n".join(describing.tree_lines(self.model))

    def rules(self) -> Mined:
        """A rule for each of a tree's leaves, or a rule list in its order."""
        return self._part(describing.rules(self.model))

    def gains(self) -> Mined:
        """The entropy at a tree's root, and the gain and gain ratio of each feature's best test."""
        return self._part(describing.gains(self.model))

    def coefficients(self) -> Mined:
        """A linear model's terms. Those of `logistic` are log-odds for each standard deviation."""
        return self._part(describing.coefficients(self.model))

    def arcs(self) -> Mined:
        """A Bayesian network's structure."""
        return self._part(describing.arcs(self.model))

    def infer(self, variable: str, given: Mapping[str, Any] | None = None) -> Mined:
        """The distribution of any variable of a Bayesian network, given the values of others."""
        return self._part(describing.infer(self.model, variable, given or {}))

    def joint(self, given: Mapping[str, Any]) -> Mined:
        """Naive Bayes on one row: each class's prior times the likelihood, and its posterior."""
        return self._part(describing.joint(self.model, given))

    def plot(self, kind: str | None = None, title: str = "") -> Any:
        """Draw `roc`, `confusion` or `importance`, or for a numeric target `errors`."""
        scores = self.evaluation.scores
        kind = kind or ("roc" if self.model.classes else "errors")
        if not self.evaluation.rounds:
            raise OlapError("no-picture", "No rows were held out.", "choose a 'validation'.")
        if kind == "importance":
            names, values, _ = self.importance().table.to_pydict().values()
            bars = {"type": "bar", "y": [*map(charts.label, names)], "x": values}
            axis = {"autorange": "reversed", "type": "category"}
            return charts.figure([bars | {"orientation": "h"}], title, yaxis=axis)
        labels = [*map(charts.label, self.model.classes)]
        if kind == "confusion":
            cells = {"x": labels, "y": labels, "z": self._class_scores().confusion.tolist()}
            heatmap = {"type": "heatmap", "texttemplate": "%{z}", **cells}
            return charts.figure([heatmap], title, **_axes("predicted", "actual", type="category"))
        if kind == "roc":
            curves = enumerate(map(self._class_scores().roc, range(len(labels))))
            lines = [
                {"type": "scatter", "mode": "lines", "name": labels[at], "x": false, "y": true}
                for at, (_, false, true) in curves
                if self._positive in (None, at)
            ]
            return charts.figure(lines, title, **_axes("false positive rate", "true positive rate"))
        if kind == "errors" and isinstance(scores, NumberScores):
            x, y = map(np.concatenate, (scores.actual, scores.predicted))
            step = len(x) // 5000 + 1
            points = {"type": "scatter", "mode": "markers", "x": x[::step], "y": y[::step]}
            return charts.figure([points], title, **_axes("actual", "predicted"))
        raise bad_value("kind", kind, suggest(kind, _PICTURES[:3] if labels else _PICTURES[2:]))

    def _part(self, table: pa.Table) -> Mined:
        return Mined(self.query, table)

    def _tested(self) -> Evaluation:
        if not self.evaluation.rounds:
            raise OlapError("bad-value", "No rows were held out.", "choose a 'validation'.")
        return self.evaluation

    def _class_scores(self) -> ClassScores:
        scores = self._tested().scores
        if not isinstance(scores, ClassScores):
            cause = f"'{self.model.target}' was predicted as a number, which has no classes."
            raise OlapError("bad-value", cause, "set 'task' to 'classification'.")
        return scores

    def _summary(self, problem: Problem) -> str:
        model, names = self.model, ", ".join(e.name for e in problem.features[:_SHOWN_FEATURES])
        if (more := len(problem.features) - _SHOWN_FEATURES) > 0:
            names += f" and {more:,} more"
        kind = f"{len(model.classes)} classes" if model.classes else "a number"
        lines = [f"{model.algorithm} predicts {model.target} ({kind}) from {names}."]
        tested = f"tested by {self.evaluation.validation}" if self.evaluation.rounds else "untested"
        lines.append(f"Learned from {problem.rows:,} rows, and {tested}.")
        if problem.unlabelled:
            lines.append(f"Rows left out for lack of a label: {problem.unlabelled:,}.")
        if problem.passed_over:
            lines.append(f"Passed over as keys: {', '.join(problem.passed_over)}.")
        if model.classes and self.evaluation.rounds:
            at = self._positive
            whose = "means over the classes" if at is None else f"those of '{model.classes[at]}'"
            lines.append(f"Precision, recall, specificity, F and AUC are {whose}.")
        learned = model.learned
        if isinstance(learned, Tree) and len(learned.parent) > _SHOWN_LINES:
            lines.append(f"The tree has {len(learned.parent):,} nodes.")
        elif isinstance(learned, Tree):
            lines += ["", *describing.tree_lines(model)]
        elif isinstance(learned, RuleList) and len(learned.counts) > _SHOWN_LINES:
            lines.append(f"The list has {len(learned.counts):,} rules.")
        elif isinstance(learned, RuleList):
            lines += ["", *describing.rule_lines(model)]
        return "\n".join(lines)


class _Curves(Mined):
    """Each further column against the first."""

    def plot(self, kind: str | None = None, title: str = "") -> Any:
        (first, x), *rest = self.table.to_pydict().items()
        is_text = pa.types.is_string(self.table[0].type)
        shape = {"type": "bar", "x": [*map(charts.label, x)]} if is_text else {"x": x}
        traces = [{"type": "scatter", "name": charts.label(n), "y": y} | shape for n, y in rest]
        return charts.figure(traces, title, **_axes(charts.label(first), "mean prediction"))


def metric_rows(metrics: Metrics) -> pa.Table:
    values = pa.array(metrics.values(), pa.float64())
    return pa.table({"metric": list(metrics), "value": values})


def class_number(classes: list[str], label: Any) -> int:
    text = str(label)
    found = text if text in classes else spelling(classes, text)
    if found is None:
        cause = f"There is no class '{text}'."
        raise OlapError("bad-value", cause, suggest(text, classes, "classes"), Place("positive"))
    return classes.index(found)


def _axes(x: str, y: str, **shared: Any) -> dict[str, Any]:
    return {"xaxis": {"title": {"text": x}, **shared}, "yaxis": {"title": {"text": y}, **shared}}
