"""What sequential covering needs: conditions as bitsets over the rows, and ordered rule lists."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.classification.features import Members, as_matrix, members_of, normalized
from olapkit.mining.classification.rules import Condition, Rule, tightened

Bits: TypeAlias = NDArray[np.uint64]
Conjunction: TypeAlias = tuple[int, ...]

_MOST_CUTS = 32
_MOST_CATEGORIES = 100


@dataclass(frozen=True)
class RuleList:
    """The first rule that covers a row decides. The last has no conditions."""

    members: Members
    conditions: list[list[Condition]]
    counts: Floats

    def rules(self) -> list[Rule]:
        pairs = zip(self.conditions, self.counts, strict=True)
        return [Rule([Condition(*each) for each in own], counts) for own, counts in pairs]

    def predict(self, rows: pa.Table) -> Floats:
        """The classes' shares among a rule's training rows, with Laplace's correction."""
        matrix, chosen = as_matrix(rows, self.members), np.zeros(rows.num_rows, np.int64)
        for at, rule in reversed(list(enumerate(self.rules()))):
            covered = np.ones(rows.num_rows, bool)
            for condition in rule.conditions:
                covered &= condition.holds(matrix)
            chosen[covered] = at
        return normalized(self.counts + 1)[chosen]


class Coverage:
    """The rows that each candidate condition covers, and the rows of each class."""

    def __init__(self, rows: pa.Table, y: Codes, classes: int) -> None:
        self.members, self.size = members_of(rows), len(y)
        matrix = as_matrix(rows, self.members)
        self.conditions = [
            condition
            for at, listed in enumerate(self.members.values())
            for condition in _candidates(at, matrix[:, at], listed)
        ]
        self.everything = packed(np.ones(len(y), bool))
        covers = [packed(each.holds(matrix)) for each in self.conditions]
        self.covers = np.array(covers, np.uint64).reshape(len(covers), len(self.everything))
        self.classes = np.array([packed(y == label) for label in range(classes)])

    def cover(self, conjunction: Conjunction, among: Bits) -> Bits:
        return np.asarray(np.bitwise_and.reduce(self.covers[list(conjunction)]) & among)

    def meeting_each(self, rows: Bits) -> Codes:
        """How many of these rows meet each condition."""
        words = np.flatnonzero(rows)
        if 2 * len(words) < len(rows):
            return ones(self.covers.take(words, axis=1) & rows[words])
        return ones(self.covers & rows)

    def rule_list(self, conjunctions: Iterable[Conjunction]) -> RuleList:
        """The rules in order, each with the rows that no earlier one covers, and a default."""
        left, conditions, counts = self.everything, [], []
        for conjunction in conjunctions:
            if (covered := self.cover(conjunction, left)).any():
                conditions.append(tightened(self.conditions[at] for at in sorted(conjunction)))
                counts.append(ones(self.classes & covered))
                left = left & ~covered
        if left.any():
            conditions.append([])
            counts.append(ones(self.classes & left))
        else:
            conditions[-1] = []
        return RuleList(self.members, conditions, np.array(counts, np.float64))


def packed(flags: NDArray[np.bool_]) -> Bits:
    return np.packbits(np.pad(flags, (0, -len(flags) % 64))).view(np.uint64)


def ones(bits: Bits) -> Codes:
    """The bits that are set, along the last axis."""
    return np.asarray(np.bitwise_count(bits).sum(axis=-1, dtype=np.int64))


def _candidates(feature: int, column: Floats, listed: Sequence[str] | None) -> list[Condition]:
    values, sizes = np.unique(column[~np.isnan(column)], return_counts=True)
    if listed is not None:
        common = sorted(np.argsort(-sizes, kind="stable")[:_MOST_CATEGORIES].tolist())
        others = [[c for c in range(len(listed)) if c != code] for code in common]
        groups = [[code] for code in common] + (others if 2 < len(listed) <= 30 else [])
        return [Condition(feature, "in", group) for group in groups]
    cuts = values[:-1]
    if len(cuts) > _MOST_CUTS:
        # Spread over the rows and over the values, since most rows may share one value.
        steps = np.linspace(0, 1, _MOST_CUTS // 2 + 2)[1:-1]
        by_rows = np.searchsorted(np.cumsum(sizes), steps * sizes.sum())
        places = np.union1d(by_rows, (steps * len(cuts)).astype(int))
        cuts = cuts[places[places < len(cuts)]]
    return [Condition(feature, test, [cut]) for cut in cuts.tolist() for test in ("<=", ">")]
