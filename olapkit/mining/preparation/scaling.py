"""Min-max, z-score, decimal and log scaling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Floats
from olapkit.mining.columns import array, figure, known, numbers, replace
from olapkit.mining.preparation.steps import Step, Training, Transform, expect

Scaling = Literal["z-score", "min-max", "decimal", "log", "robust"]


@dataclass(frozen=True)
class Scale(Step):
    """Scale numbers. Missing ones stay missing, and new ones may fall outside the fitted range.

    A z-score divides by the population's deviation, unless `mean` and `deviation` are given.
    """

    method: Scaling = "z-score"
    columns: Sequence[str] = ()
    low: float = 0.0
    high: float = 1.0
    mean: float | None = None
    deviation: float | None = None

    def check(self) -> None:
        expect(self.low < self.high, "high", self.high, f"a number above 'low', {self.low}")
        positive = self.deviation is None or self.deviation > 0
        expect(positive, "deviation", self.deviation, "a number above 0")
        if self.mean is not None or self.deviation is not None:
            expect(
                self.method == "z-score", "method", self.method, "z-score, or no mean or deviation"
            )

    def fit(self, data: Training) -> list[Transform]:
        return [self._one(name, known(data.table, name)) for name in data.numeric(self.columns)]

    def _one(self, name: str, values: Floats) -> Transform:
        values = values if len(values) else np.zeros(1)
        least, most = float(values.min()), float(values.max())
        if self.method == "log":
            return Logarithm(name, 0.0 if least > 0 else 1 - least)
        if self.method == "min-max":
            return Linear(name, least, (most - least or 1.0) / (self.high - self.low), self.low)
        if self.method == "decimal":
            largest = max(-least, most)
            return Linear(
                name, 0.0, 10.0 ** (math.floor(math.log10(largest)) + 1 if largest else 0)
            )
        if self.method == "robust":
            lower, median, upper = np.quantile(values, [0.25, 0.5, 0.75]).tolist()
            return Linear(name, median, upper - lower or 1.0)
        # The deviation of equal floats can be a rounding error instead of zero.
        centre, spread = (float(values.mean()), float(values.std())) if least < most else (least, 1)
        return Linear(name, centre if self.mean is None else self.mean, self.deviation or spread)


@dataclass(frozen=True)
class Linear(Transform, kind="linear"):
    column: str
    centre: float
    unit: float
    base: float = 0.0

    def apply(self, table: pa.Table) -> pa.Table:
        values = numbers(table, self.column)
        values -= self.centre
        values /= self.unit
        values += self.base
        return replace(table, [self.column], {self.column: array(values)})

    def __str__(self) -> str:
        base = f" + {figure(self.base)}" if self.base else ""
        return f"{self.column}: (x - {figure(self.centre)}) / {figure(self.unit)}{base}"


@dataclass(frozen=True)
class Logarithm(Transform, kind="logarithm"):
    """The natural logarithm after a shift. A new value that has none becomes NULL."""

    column: str
    shift: float

    def apply(self, table: pa.Table) -> pa.Table:
        values = numbers(table, self.column) + self.shift
        logs = np.log(np.where(values > 0, values, np.nan))
        return replace(table, [self.column], {self.column: array(logs)})

    def __str__(self) -> str:
        return f"{self.column}: ln(x + {figure(self.shift)})"
