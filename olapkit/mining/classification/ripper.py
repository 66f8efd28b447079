"""RIPPER (Cohen, 1995): rules for each class from the rarest on, grown, pruned and optimized."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from olapkit.mining.classification.covering import (
    Bits,
    Conjunction,
    Coverage,
    RuleList,
    ones,
    packed,
)

_SLACK_BITS = 64
_OPTIMIZATIONS = 2


def ripper(coverage: Coverage, seed: int) -> RuleList:
    """The commonest class is the default, and needs no rules."""
    left, random = coverage.everything, np.random.default_rng(seed)
    found: list[Conjunction] = []
    for label in np.argsort(ones(coverage.classes), kind="stable")[:-1]:
        own = coverage.classes[label]
        if (left & own).any() and coverage.conditions:
            search = _Search(coverage, left & own, left & ~own, random)
            rules = search.extended([])
            for _ in range(_OPTIMIZATIONS):
                rules = search.extended(search.optimized(rules))
            found += rules
            left = left & ~search.covered(rules)
    return coverage.rule_list(found)


@dataclass(frozen=True)
class _Search:
    """The search for the rules of one class."""

    coverage: Coverage
    positive: Bits
    negative: Bits
    random: np.random.Generator

    def covered(self, rules: list[Conjunction]) -> Bits:
        found = np.zeros_like(self.positive)
        for rule in rules:
            found |= self.coverage.cover(rule, self.coverage.everything)
        return found

    def extended(self, rules: list[Conjunction]) -> list[Conjunction]:
        """Add rules while they pay their way, then drop those that lengthen the description."""
        rules, shortest = list(rules), self._bits(rules)
        while (self.positive & (left := ~self.covered(rules))).any():
            growing, pruning = self._split(left)
            rule = self._grown((), growing)
            prefixes = [rule[:size] for size in range(1, len(rule) + 1)]
            rule = max(prefixes, key=lambda each: self._worth(each, pruning), default=())
            hits, misses = self._counts(self.coverage.cover(rule, left))
            bits = self._bits([*rules, rule])
            if not rule or misses >= hits or bits > shortest + _SLACK_BITS:
                break
            rules.append(rule)
            shortest = min(shortest, bits)
        for at in range(len(rules) - 1, -1, -1):
            if self._bits(rules[:at] + rules[at + 1 :]) < self._bits(rules):
                del rules[at]
        return rules

    def optimized(self, rules: list[Conjunction]) -> list[Conjunction]:
        """Set each rule against a new one and a longer one, and keep the shortest description."""
        rules = list(rules)
        for at, rule in enumerate(rules):
            others = rules[:at] + rules[at + 1 :]
            growing, pruning = self._split(~self.covered(others))
            rivals = [rule]
            for grown in (self._grown((), growing), self._grown(rule, growing)):
                prefixes = [grown[:size] for size in range(1, len(grown) + 1)]
                rivals.append(max(prefixes, key=lambda r: self._net(r, pruning), default=rule))
            rules[at] = min(rivals, key=lambda each: self._bits([*others, each]))
        return rules

    def _split(self, rows: Bits) -> tuple[Bits, Bits]:
        """Two thirds to grow on, and a third to prune on. Too few rows serve for both."""
        growing = packed(self.random.random(self.coverage.size) < 2 / 3)
        parts = rows & growing, rows & ~growing
        return parts if all((self.positive & each).any() for each in parts) else (rows, rows)

    def _grown(self, rule: Conjunction, rows: Bits) -> Conjunction:
        """Add the condition with the best FOIL gain, until the rule covers no negative row."""
        rows = self.coverage.cover(rule, rows)
        while all(before := self._counts(rows)):
            hits = self.coverage.meeting_each(rows & self.positive)
            sizes = hits + self.coverage.meeting_each(rows & self.negative)
            precision = np.maximum(hits, 1) / np.maximum(sizes, 1)
            gains = hits * np.log2(precision * sum(before) / before[0])
            if gains.max() <= 1e-9:
                break
            rule = (*rule, int(gains.argmax()))
            rows = rows & self.coverage.covers[rule[-1]]
        return rule

    def _counts(self, rows: Bits) -> tuple[int, int]:
        return int(ones(rows & self.positive)), int(ones(rows & self.negative))

    def _worth(self, rule: Conjunction, rows: Bits) -> float:
        hits, misses = self._counts(self.coverage.cover(rule, rows))
        return (hits - misses) / (hits + misses + 2)

    def _net(self, rule: Conjunction, rows: Bits) -> int:
        hits, misses = self._counts(self.coverage.cover(rule, rows))
        return hits - misses

    def _bits(self, rules: list[Conjunction]) -> float:
        """The length of a message that gives the rules, and then their mistakes."""
        choices, covered = len(self.coverage.conditions), self.covered(rules)
        theory = sum(math.log2(len(each) + 1) + _choice_bits(choices, len(each)) for each in rules)
        (hits, misses), (lost, rest) = self._counts(covered), self._counts(~covered)
        return theory / 2 + _choice_bits(hits + misses, misses) + _choice_bits(lost + rest, lost)


def _choice_bits(among: int, chosen: int) -> float:
    ways = (
        math.lgamma(among + 1) - math.lgamma(chosen + 1) - math.lgamma(max(among - chosen, 0) + 1)
    )
    return ways / math.log(2)
