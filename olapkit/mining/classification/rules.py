"""Rules as people read them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from olapkit.mining.arrays import Floats
from olapkit.mining.classification.features import Members, shown


class Condition(NamedTuple):
    """A test of the feature at a position: `<=` or `>` a number, or `in` some category codes."""

    feature: int
    test: str
    values: Sequence[float]

    def holds(self, matrix: Floats) -> np.ndarray:
        """A missing value meets no condition."""
        column = matrix[:, self.feature]
        if self.test == "in":
            return np.isin(column, self.values)
        return column <= self.values[0] if self.test == "<=" else column > self.values[0]

    def words(self, members: Members, dates: Collection[str]) -> str:
        name, listed = list(members.items())[self.feature]
        if listed is None:
            return f"{name} {self.test} {shown(self.values[0], name in dates)}"
        if len(self.values) == len(listed) - 1 > 1:
            (other,) = set(range(len(listed))).difference(self.values)
            return f"{name} != {listed[other]}"
        named = [listed[int(code)] for code in self.values]
        return f"{name} = {named[0]}" if len(named) == 1 else f"{name} in ({', '.join(named)})"


class Rule(NamedTuple):
    """A conjunction, and the training rows of each class that it covers."""

    conditions: Sequence[Condition]
    counts: Floats


def tightened(conditions: Iterable[Condition]) -> list[Condition]:
    """The same conjunction, with one condition for each feature and test."""
    kept: dict[tuple[int, str], Sequence[float]] = {}
    for feature, test, values in conditions:
        old = kept.get((feature, test), values)
        if test == "in":
            kept[feature, test] = sorted(set(old) & set(values))
        else:
            kept[feature, test] = [(min if test == "<=" else max)(old[0], values[0])]
    return [Condition(*key, values) for key, values in kept.items()]
