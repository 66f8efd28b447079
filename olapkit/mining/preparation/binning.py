"""Discretization, and smoothing by bins or by regression."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow as pa

from olapkit.mining import columns as cols
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.columns import figure, numbers, replace
from olapkit.mining.preparation import cuts
from olapkit.mining.preparation.steps import Step, Training, Transform, expect

Cutting = Literal["frequency", "width", "clusters", "entropy", "chimerge"]
Binning = Literal["frequency", "width", "clusters"]
Smoothing = Literal["means", "medians", "boundaries", "regression"]
MOST_BINS = 10_000


@dataclass(frozen=True)
class Discretize(Step):
    """Turn numbers into intervals, or into the intervals' positions if `labels` is false.

    `bins` defaults to 5. `entropy` and `chimerge` learn from the target how many bins are worth
    having, up to `bins` or 20. The outer bins are open, so every new value has one.
    """

    method: Cutting = "frequency"
    columns: Sequence[str] = ()
    bins: int | None = None
    significance: float = 0.05
    labels: bool = True

    def check(self) -> None:
        _check_bins(1 if self.bins is None else self.bins)
        expect(0 < self.significance < 1, "significance", self.significance, "a share, as 0.05")

    def fit(self, data: Training) -> list[Transform]:
        supervised = self.method in ("entropy", "chimerge")
        classes = data.classes(self.method) if supervised else np.zeros(data.table.num_rows, int)
        found: list[Transform] = []
        for name in data.numeric(self.columns):
            values = numbers(data.table, name)
            usable = ~np.isnan(values) & (classes >= 0)
            edges = self.edges(values[usable], classes[usable], data.seed)
            found.append(Intervals(name, edges, self.labels))
        return found

    def edges(self, values: Floats, classes: Codes, seed: int) -> list[float]:
        if not len(values) or values.min() == values.max():
            return []
        if self.method == "entropy":
            found = cuts.by_entropy(values, classes, self.bins or 20)
        elif self.method == "chimerge":
            found = cuts.by_chimerge(values, classes, self.bins or 20, self.significance)
        elif self.method == "clusters":
            found = cuts.by_clusters(values, self.bins or 5, seed)
        else:
            cut = cuts.by_width if self.method == "width" else cuts.by_frequency
            found = cut(values, self.bins or 5)
        return sorted(set(found.tolist()))


@dataclass(frozen=True)
class Smooth(Step):
    """Replace numbers by their bin's mean, median or nearer boundary, or by a fitted curve.

    A value halfway between two boundaries takes the lower. `regression` fits a polynomial of
    `degree` in each of the columns `along`.
    """

    method: Smoothing = "means"
    columns: Sequence[str] = ()
    bins: int = 5
    binning: Binning = "frequency"
    along: Sequence[str] = ()
    degree: int = 1

    def check(self) -> None:
        _check_bins(self.bins)
        expect(1 <= self.degree <= 10, "degree", self.degree, "a whole number from 1 to 10")
        if self.method == "regression":
            expect(bool(self.along), "along", None, "the columns to regress on")
        else:
            expect(not self.along, "method", self.method, "regression, or leave 'along' out")

    def fit(self, data: Training) -> list[Transform]:
        along = data.columns(self.along) if self.along else []
        names = [name for name in data.numeric(self.columns) if name not in along]
        found = (
            self._curve(data.table, name, along) if along else self._levels(data, name)
            for name in names
        )
        return [each for each in found if each]

    def _levels(self, data: Training, name: str) -> Transform | None:
        values = np.sort(cols.known(data.table, name))
        if not len(values):
            return None
        edges = Discretize(self.binning, bins=self.bins).edges(values, np.zeros(0, int), data.seed)
        parts = np.split(values, np.searchsorted(values, edges))
        edges = [edge for edge, part in zip(edges, parts[1:], strict=True) if len(part)]
        parts = [part for part in parts if len(part)]
        if self.method == "boundaries":
            return Levels(name, edges, [float(p[0]) for p in parts], [float(p[-1]) for p in parts])
        middles = [float(p.mean() if self.method == "means" else np.median(p)) for p in parts]
        return Levels(name, edges, middles, middles)

    def _curve(self, table: pa.Table, name: str, along: list[str]) -> Transform | None:
        values, places = numbers(table, name), _places(table, along)
        usable = ~np.isnan(values) & ~np.isnan(places).any(axis=1)
        if not usable.any():
            return None
        centres, spreads = places[usable].mean(axis=0), np.ptp(places[usable], axis=0)
        units = np.where(spreads > 0, spreads, 1)
        terms = _powers((places[usable] - centres) / units, self.degree)
        weights = np.linalg.lstsq(terms, values[usable])[0]
        return Curve(name, along, centres.tolist(), units.tolist(), self.degree, weights.tolist())


@dataclass(frozen=True)
class Intervals(Transform, kind="intervals"):
    column: str
    edges: list[float]
    labels: bool

    @property
    def names(self) -> list[str]:
        """The intervals, whose edges have as many digits as it takes to tell them apart."""
        edges = [figure(edge) for edge in self.edges]
        if len(set(edges)) < len(edges):
            edges = [repr(edge) for edge in self.edges]
        inner = (f"[{low}, {high})" for low, high in pairwise(edges))
        return [f"< {edges[0]}", *inner, f">= {edges[-1]}"] if edges else ["any"]

    def apply(self, table: pa.Table) -> pa.Table:
        values = numbers(table, self.column)
        bins = pa.array(np.searchsorted(self.edges, values, "right"), mask=np.isnan(values))
        made = pa.array(self.names).take(bins) if self.labels else bins
        return replace(table, [self.column], {self.column: made})

    def __str__(self) -> str:
        return f"{self.column}: {' | '.join(self.names)}"


@dataclass(frozen=True)
class Levels(Transform, kind="levels"):
    """Each value becomes the nearer of its bin's `lows` and `highs`."""

    column: str
    edges: list[float]
    lows: list[float]
    highs: list[float]

    def apply(self, table: pa.Table) -> pa.Table:
        values = numbers(table, self.column)
        bins = np.searchsorted(self.edges, values, "right")
        low, high = np.array(self.lows, float)[bins], np.array(self.highs, float)[bins]
        smoothed = np.where(
            np.isnan(values), np.nan, np.where(values <= (low + high) / 2, low, high)
        )
        return replace(table, [self.column], {self.column: cols.array(smoothed)})

    def __str__(self) -> str:
        pairs = zip(map(figure, self.lows), map(figure, self.highs), strict=True)
        return f"{self.column}: {' | '.join(' or '.join(dict.fromkeys(pair)) for pair in pairs)}"


@dataclass(frozen=True)
class Curve(Transform, kind="curve"):
    """A polynomial's value. A row that lacks a predictor keeps its own."""

    column: str
    along: list[str]
    centres: list[float]
    units: list[float]
    degree: int
    weights: list[float]

    @property
    def reads(self) -> Sequence[str]:
        return [self.column, *self.along]

    def apply(self, table: pa.Table) -> pa.Table:
        if len(self.weights) != 1 + self.degree * len(self.along):
            raise ValueError("the weights do not fit the degree")
        values = numbers(table, self.column)
        places = (_places(table, self.along) - self.centres) / self.units
        fitted = _powers(places, self.degree) @ np.array(self.weights, float)
        smoothed = np.where(np.isnan(fitted) | np.isnan(values), values, fitted)
        return replace(table, [self.column], {self.column: cols.array(smoothed)})

    def __str__(self) -> str:
        return f"{self.column}: a polynomial of degree {self.degree} in {', '.join(self.along)}"


def _places(table: pa.Table, names: Sequence[str]) -> Floats:
    """Predictors as numbers. Dates, times and months such as 2025-01 count in days."""
    for name in names:
        column = table[name]
        if not cols.is_number(column.type):
            try:
                moments = np.array(cols.texts(column).fill_null("NaT"), "datetime64[us]")
            except ValueError:
                continue
            days = (moments - np.datetime64(0, "us")) / np.timedelta64(1, "D")
            table = replace(table, [name], {name: cols.array(days)})
    return cols.matrix(table, names)


def _powers(places: Floats, degree: int) -> Floats:
    return np.hstack([np.ones((len(places), 1)), *(places**n for n in range(1, degree + 1))])


def _check_bins(bins: int) -> None:
    expect(1 <= bins <= MOST_BINS, "bins", bins, f"a whole number from 1 to {MOST_BINS:,}")
