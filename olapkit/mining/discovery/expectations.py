"""What each cell of a slab should be, given all the coarser cells around it.

The model is that of Sarawagi, Agrawal and Megiddo (1998): a cell is the product, or the sum, of an
effect for each way of leaving one of its levels out. Cells that stand out are left out of a refit,
so that they do not make their neighbours look wrong too.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from olapkit.mining.arithmetic import quotient
from olapkit.mining.arrays import Codes, Flags, Floats, combine
from olapkit.mining.discovery.noise import Noise
from olapkit.mining.discovery.periods import Periods
from olapkit.mining.discovery.survey import Slab
from olapkit.mining.measures import Measure

ENOUGH_FACTS = 5
SUSPECT = 3.5
_FREEDOM_ABOVE, _FREEDOM_BELOW = 30, 80
"""Facts come in lumps, such as tickets, whose sizes differ from cell to cell. However well their
variance is known, that gives scores long tails, and the longer one above. These degrees of freedom
cover the tails that shuffled sales have."""
_REFITS = 4
_SWEEPS = 6
_NEIGHBOURS = np.array([-3, -2, -1, 1, 2, 3])


class Fit(NamedTuple):
    """Expected values, and scores that follow Student's t. NaN marks a cell that has no test.

    A score is the larger of as many as `tries`.
    """

    expected: Floats
    scores: Floats
    freedom: float | Codes
    tries: int = 1


def fit(slab: Slab, measure: Measure, periods: Periods) -> Fit:
    """A sum is judged by its number of facts too, which is far less noisy where values vary."""
    slab = _since_first_facts(slab) if periods.is_ordered else slab
    is_product = measure.is_amount and bool(slab.axes) and not (slab.values < 0).any()
    model = _Product(slab) if is_product else _Sum(slab, measure)
    found = _fit(model, periods)
    if not (measure.is_sum and model.by_chance and slab.axes):
        return found
    own, counted = found.scores, _fit(_Product(slab.counted), periods).scores
    is_clearer = (own * np.sign(counted) > 2) & (np.abs(counted) > np.abs(own))
    return found._replace(scores=np.where(is_clearer, counted, own), tries=2)


def _since_first_facts(slab: Slab) -> Slab:
    """A store has no sales before it opens, and none are expected: those cells are missing."""
    values = slab.values.copy()
    for codes in slab.codes:
        counts = np.zeros((codes.max(initial=0) + 1, values.shape[1]))
        np.add.at(counts, codes, slab.counts)
        early = counts.cumsum(axis=1) == 0
        lacking = early.sum(axis=1) * quotient(counts.sum(axis=1), (~early).sum(axis=1), 0)
        values[(early & (lacking >= ENOUGH_FACTS)[:, None])[codes]] = np.nan
    return replace(slab, values=values)


def _fit(model: _Model, periods: Periods) -> Fit:
    used = model.known
    found = model.judge(model.expect(used, np.ones(used.shape)), used)
    for _ in range(_REFITS):
        if not (suspects := model.suspects(found, used)).any():
            break
        used = used & ~suspects
        found = model.judge(model.expect(used, found.expected), used)
    if not periods.is_ordered:
        return found
    if len(periods) > 2 * len(_NEIGHBOURS) and _persistence(found.scores) > 0.3:
        drift = _drift(model.departures(found.expected))
        found = model.judge(model.shifted(found.expected, drift), used)
    scores = _unless_usual(found.scores, _NEIGHBOURS)
    if periods.season and len(periods) > periods.season:
        years = np.arange(1, min(len(periods) // periods.season, 4) + 1) * periods.season
        scores = _unless_usual(scores, np.concatenate([-years, years]))
    return found._replace(scores=scores)


class _Model(ABC):
    def __init__(self, slab: Slab) -> None:
        self.slab, self.known = slab, ~np.isnan(slab.values)
        self.values = np.nan_to_num(slab.values)
        height, width = self.values.shape
        self.groups: list[Codes] = [np.repeat(np.arange(height), width)]
        for at in range(len(slab.codes)):
            others = combine([*slab.codes[:at], *slab.codes[at + 1 :]], height)[0]
            self.groups.append((others[:, None] * width + np.arange(width)).ravel())
        # Whether a series gets its facts by chance, or one figure, say, in each period.
        counts = np.where(self.known & (slab.counts.cumsum(axis=1) > 0), slab.counts, np.nan)
        means = quotient(np.nansum(counts, axis=1), (~np.isnan(counts)).sum(axis=1), 0)
        gaps = np.nansum((counts - means[:, None]) ** 2, axis=1)
        self.by_chance = bool(gaps.sum() > 0.2 * np.nansum(counts))

    def around(self, values: Floats, group: Codes) -> Floats:
        """For each cell, the sum over its group."""
        return np.asarray(np.bincount(group, values.ravel()), float)[group].reshape(values.shape)

    def corrected(self, residuals: Floats, weights: Floats, used: Flags) -> Floats:
        """A cell pulls the fit toward itself if it is used, and meets the fit's error if not."""
        free = np.ones(weights.shape)
        for group in self.groups:
            whole = self.around(weights * used, group) + weights * ~used
            free *= 1 - quotient(weights, whole, 1)
        root = np.sqrt(np.where(self.known & (free > 0.01), free, np.nan))
        return np.where(used, residuals / root, residuals * root)

    def suspects(self, found: Fit, used: Flags) -> Flags:
        """Cells far from the fit, each the farthest of all its groups.

        Where a group has two cells both are equally far, and the less usual in its series is taken.
        """
        sizes = np.where(used, np.nan_to_num(np.abs(found.scores)), 0)
        if not (chosen := sizes > SUSPECT).any():
            return chosen
        usual = np.median(self.values, axis=1, keepdims=True)
        sizes *= 1 + 0.5 * quotient(
            np.abs(self.values - usual), np.abs(self.values) + np.abs(usual), 0
        )
        for group in self.groups[1:]:
            most = np.zeros(group.max() + 1)
            np.maximum.at(most, group, sizes.ravel())
            chosen &= sizes == most[group].reshape(sizes.shape)
        return np.asarray(chosen & (sizes >= 0.7 * sizes.max(axis=1, keepdims=True)))

    @abstractmethod
    def expect(self, used: Flags, start: Floats) -> Floats:
        """Improve on `start`. A refit that has not converged errs toward the observed value."""

    @abstractmethod
    def judge(self, expected: Floats, used: Flags) -> Fit: ...

    @abstractmethod
    def departures(self, expected: Floats) -> Floats: ...

    @abstractmethod
    def shifted(self, expected: Floats, departures: Floats) -> Floats: ...


class _Product(_Model):
    """A log-linear model by iterative proportional fitting, scored by Poisson deviance."""

    def __init__(self, slab: Slab) -> None:
        super().__init__(slab)
        guess = self.values * quotient(self.values, slab.counts, 1).clip(min=1)
        squares = slab.parts.get("xx", guess)
        self.unit = quotient(squares.sum(axis=1), self.values.sum(axis=1), 1)[:, None]
        # The unit is a typical fact, or the cell's own if that is larger: one order is no finding.
        self.units = np.maximum(self.unit, quotient(squares, self.values, 0) * self.by_chance)

    def expect(self, used: Flags, start: Floats) -> Floats:
        margins = [np.bincount(group, (self.values * used).ravel()) for group in self.groups]
        expected, mask = start.flatten(), used.ravel()
        for _ in range(_SWEEPS):
            for group, margin in zip(self.groups, margins, strict=True):
                expected *= quotient(margin, np.bincount(group, expected * mask), 1)[group]
        return expected.reshape(used.shape)

    def judge(self, expected: Floats, used: Flags) -> Fit:
        values = self.values
        floor = np.minimum(values, self.unit * (0.5 if self.by_chance else 1e-3))
        mean = np.maximum(expected, floor)
        deviance = 2 * (
            values * np.log(np.where(values > 0, quotient(values, mean, 1), 1)) - values + mean
        )
        units = np.where(values > mean, self.units, self.unit)
        residuals = np.sign(values - mean) * np.sqrt(quotient(deviance.clip(min=0), units, 0))
        scores = self.corrected(np.where(np.abs(residuals) < 1e-5, 0, residuals), mean, used)
        large = ~np.isnan(scores) & ((expected >= ENOUGH_FACTS * self.unit) | (not self.by_chance))
        fitted = sum(len(np.unique(group[large.ravel()])) for group in self.groups)
        variance, freedom = Noise.of(scores[large] ** 2, min(fitted, int(large.sum()) * 3 // 4))
        if self.by_chance:
            tails = np.where(scores > 0, _FREEDOM_ABOVE, _FREEDOM_BELOW)
            return Fit(expected, scores / max(variance, 1) ** 0.5, tails)
        return Fit(expected, scores / max(variance, 1e-10) ** 0.5, freedom)

    def departures(self, expected: Floats) -> Floats:
        return np.log(quotient(self.slab.values + 0.1 * self.unit, expected + 0.1 * self.unit))

    def shifted(self, expected: Floats, departures: Floats) -> Floats:
        return ((expected + 0.1 * self.unit) * np.exp(departures) - 0.1 * self.unit).clip(min=0)


class _Sum(_Model):
    """An additive model by backfitting, in which each series has a spread of its own."""

    def __init__(self, slab: Slab, measure: Measure) -> None:
        super().__init__(slab)
        parts, self.scale = slab.parts, np.ones((len(self.values), 1))
        self.least = np.zeros(self.values.shape)  # the variance that a cell's own facts show
        if measure.is_amount:
            sizes = np.abs(self.values).mean(axis=1, keepdims=True)
            self.scale, self.weights = np.where(sizes > 0, sizes, 1), self.known * 1.0
            self.least += parts.get("xx", 0) * self.by_chance
        else:
            self.weights = slab.counts.clip(min=1) * self.known
            if "xy" in parts:
                spread = parts["xx"] - 2 * self.values * parts["xy"] + self.values**2 * parts["yy"]
                self.least += quotient(spread, parts["y"] ** 2, 0).clip(min=0) * self.by_chance
        own = self.least * self.weights / self.scale**2
        self.least = own
        for group in self.groups[1:]:  # a cell that dominates a group gets its peers' noise
            whole = self.around(self.weights, group)
            peers = quotient(
                self.around(own * self.weights, group) - own * self.weights, whole - self.weights, 0
            )
            self.least = np.maximum(
                self.least, own + (peers - own) * quotient(self.weights, whole, 0)
            )
        sparse = self.by_chance and not measure.is_amount
        self.testable = (slab.counts >= ENOUGH_FACTS) | (not sparse)
        # Means of few facts are skewed, and medians move in jumps: their scores have long tails.
        self.most_freedom = np.inf if not self.by_chance else 20 if parts else 6

    def expect(self, used: Flags, start: Floats) -> Floats:
        weights, values = (self.weights * used).ravel(), (self.values / self.scale).ravel()
        totals, expected = (
            [np.bincount(group, weights) for group in self.groups],
            (start / self.scale).ravel(),
        )
        for _ in range(_SWEEPS):
            for group, total in zip(self.groups, totals, strict=True):
                expected += quotient(np.bincount(group, weights * (values - expected)), total, 0)[
                    group
                ]
        return np.asarray(expected.reshape(used.shape) * self.scale)

    def judge(self, expected: Floats, used: Flags) -> Fit:
        gaps = np.where(np.isclose(self.values, expected, 1e-9, 0), 0, self.values - expected)
        residuals = self.corrected(gaps / self.scale * np.sqrt(self.weights), self.weights, used)
        residuals[~self.testable] = np.nan
        counted = used & ~np.isnan(residuals)
        squares = np.where(counted, residuals**2, 0)
        # A cell is judged by the other cells of its series, and a little by all the rest.
        own, size = (
            squares.sum(axis=1, keepdims=True) - squares,
            counted.sum(axis=1, keepdims=True) - counted,
        )
        pooled = quotient(squares.sum() - squares, counted.sum() - counted, 0)
        prior = 4 if len(squares) > 1 else 0
        variance = quotient(own + prior * pooled, size + prior)
        if not self.by_chance and len(squares) == 1:  # the cell's pull is in the others' residuals
            variance = np.where(
                counted, variance - quotient(squares, (size + 1.0) * size, 0), variance
            )
        tiny = (1e-7 * np.abs(self.values / self.scale).max(initial=0)) ** 2 + 1e-300
        variance = np.maximum(variance, np.maximum(self.least, tiny))
        freedom = float(np.median(size[counted])) + prior - 1 if counted.any() else 0
        scores = residuals / np.sqrt(variance)
        if len(scores) >= 10:  # in a month of discounts, say, all series scatter more
            squares = np.nan_to_num(scores**2)
            others = squares.sum(axis=0) - squares.max(axis=0)
            scores /= np.sqrt(quotient(others, (~np.isnan(scores)).sum(axis=0) - 1, 1).clip(min=1))
        return Fit(
            expected,
            scores,
            min(freedom, self.most_freedom),
        )

    def departures(self, expected: Floats) -> Floats:
        return self.slab.values - expected

    def shifted(self, expected: Floats, departures: Floats) -> Floats:
        return expected + departures


def _persistence(scores: Floats) -> float:
    """How far a score tends to lie on the side of the one before."""
    signs = np.sign(np.nan_to_num(scores))
    return float(quotient((signs[:, 1:] * signs[:, :-1]).sum(), (signs**2).sum(), 0))


def _drift(departures: Floats) -> Floats:
    """What each series' slope and each cell's neighbours in time say that its departure is."""
    half = departures.shape[1] // 2
    slopes = _median(departures[:, half : 2 * half] - departures[:, :half]) / half
    line = slopes[:, None] * np.arange(departures.shape[1])
    lines, periods = np.indices(departures.shape).reshape(2, -1)
    near = _median_at(departures - line, lines, periods, _NEIGHBOURS)
    return np.asarray(line + near.reshape(line.shape))


def _unless_usual(scores: Floats, offsets: Codes) -> Floats:
    """Take from high scores what the periods at these offsets clearly share with them."""
    lines, periods = np.nonzero(np.abs(scores) > 2.5)
    own = scores[lines, periods]
    shared = _median_at(scores, lines, periods, offsets) * np.sign(own)
    found = scores.copy()
    found[lines, periods] = np.sign(own) * (np.abs(own) - shared * (shared > 1.5)).clip(min=0)
    return found


def _median_at(values: Floats, lines: Codes, periods: Codes, offsets: Codes) -> Floats:
    places = periods[:, None] + offsets
    inside = (places >= 0) & (places < values.shape[1])
    return _median(np.where(inside, values[lines[:, None], places * inside], np.nan))


def _median(values: Floats) -> Floats:
    """Of each line's known values, or 0."""
    ordered, known = np.sort(values, axis=1), (~np.isnan(values)).sum(axis=1)
    lines = np.arange(len(values))
    middles: Floats = (ordered[lines, (known - 1) // 2] + ordered[lines, known // 2]) / 2
    return np.nan_to_num(middles)
