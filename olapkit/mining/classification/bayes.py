"""Naive Bayes: counts for categories, and a normal curve for each number and class."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.classification.features import Members, as_matrix, members_of, normalized
from olapkit.mining.columns import codes, finite_floats


@dataclass(frozen=True)
class NaiveBayes:
    """`tables` has a row for each class: its count of each category, or (count, mean, variance).

    Smoothing is added to the categories' counts, and not to the classes'. A missing or unseen
    value is skipped.
    """

    members: Members
    class_counts: Floats
    tables: list[Floats]
    smoothing: float

    @classmethod
    def fit(cls, rows: pa.Table, y: Codes, classes: int, smoothing: float) -> NaiveBayes:
        members, tables = members_of(rows), []
        for column, listed in zip(as_matrix(rows, members).T, members.values(), strict=True):
            values, labels = column[~np.isnan(column)], y[~np.isnan(column)]
            if listed is None:
                sizes = np.bincount(labels, minlength=classes)
                means = np.bincount(labels, values, classes) / np.maximum(sizes, 1)
                squares = np.bincount(labels, (values - means[labels]) ** 2, classes)
                tables.append(np.column_stack([sizes, means, squares / np.maximum(sizes, 1)]))
            else:
                keys = labels * len(listed) + values.astype(np.int64)
                counts = np.bincount(keys, minlength=classes * len(listed))
                tables.append(counts.reshape(classes, len(listed)).astype(np.float64))
        return cls(members, np.bincount(y, minlength=classes).astype(float), tables, smoothing)

    def log_joint(self, rows: pa.Table) -> Floats:
        """The logarithm of each class's prior times the likelihood of each row."""
        with np.errstate(divide="ignore", over="ignore"):
            found = np.repeat(np.log(normalized(self.class_counts))[:, None], len(rows), axis=1)
            for (name, listed), table in zip(self.members.items(), self.tables, strict=True):
                if listed is None:
                    _add_normal(found, finite_floats(rows[name]), table)
                else:
                    logs = np.log(normalized(table + self.smoothing))
                    found += np.pad(logs, ((0, 0), (0, 1))).take(codes(rows[name], listed), axis=1)
        return found.T

    def predict(self, rows: pa.Table) -> Floats:
        """A row that no class can explain, as happens without smoothing, gets the prior."""
        logs = self.log_joint(rows)
        best = logs.max(axis=1, keepdims=True)
        weights = np.exp(logs - np.where(np.isfinite(best), best, 0))
        weights[~np.isfinite(best[:, 0])] = self.class_counts
        return normalized(weights)


def _add_normal(logs: Floats, values: Floats, table: Floats) -> None:
    sizes, means, variances = table.T
    if not sizes.any():
        return
    mean = np.average(means, weights=sizes)
    overall = np.average(variances + (means - mean) ** 2, weights=sizes)
    if overall <= 1e-24 * mean**2:
        return
    known = ~np.isnan(values)
    for own, size, centre, variance in zip(logs, sizes, means, variances, strict=True):
        centre, variance = (centre, variance + 1e-9 * overall) if size else (mean, overall)
        density = (values - centre) ** 2 / (2 * variance) + np.log(2 * np.pi * variance) / 2
        np.subtract(own, density, out=own, where=known)
