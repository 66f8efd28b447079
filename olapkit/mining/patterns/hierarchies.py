"""Which patterns a hierarchy makes trivial, and which follow from their ancestors."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from olapkit.api import Query
from olapkit.errors import OlapError
from olapkit.mining.arrays import MISSING, Flags, Floats, Ints
from olapkit.mining.patterns.baskets import Baskets, Lines
from olapkit.mining.patterns.lists import Lists
from olapkit.mining.patterns.subsets import random_weights
from olapkit.mining.reading import level_of

if TYPE_CHECKING:
    from olapkit.mining.patterns.derivation import Derived


def parents(lines: Lines, child: str, parent: str) -> Ints:
    """For each member of one item column, its member of a coarser one, or `MISSING`."""
    below, above = lines.items[child], lines.items[parent]
    found = np.full(len(below.members) + 1, MISSING, np.int32)
    found[below.codes] = above.codes
    strays = np.flatnonzero((found[below.codes] != above.codes) & (below.codes >= 0))
    if len(strays):
        member = below.members[below.codes[strays[0]]]
        cause = f"'{member}' of '{child}' is under several members of '{parent}'."
        raise OlapError("not-a-hierarchy", cause, "list the levels from coarse to fine.")
    return found[:-1]


def repeats_ancestor(q: Query, lines: Lines, baskets: Baskets, sets: Lists) -> Flags:
    """Which sets hold an item beside its own ancestor, and so say no more than they do without."""
    levels = {name: level for name in baskets.ranges if (level := level_of(q, name))}
    repeats, width = np.zeros(sets.length, bool), len(baskets.members)
    for child, level in levels.items():
        above = {each.name for each in level.ancestors}
        for parent in (name for name, each in levels.items() if each.name in above):
            codes, ancestors = parents(lines, child, parent), np.full(width, MISSING)
            ancestors[baskets.ranges[child]] = np.where(
                codes < 0, MISSING, codes + baskets.ranges[parent].start
            )
            owners, wanted = sets.owners().astype(np.int64), ancestors[sets.values]
            is_held = np.isin(owners * width + wanted, owners * width + sets.values)
            repeats[owners[is_held & (wanted >= 0)]] = True
    return repeats


def is_redundant(rules: Derived, above: Derived, ancestors: Ints, tolerance: float) -> Flags:
    """Which rules have about the support and confidence that their ancestor rule predicts.

    An item is expected to take the share of its ancestor's patterns that it has of its ancestor's
    baskets (Srikant and Agrawal, 1995).
    """
    if not len(above.whole) or not len(rules.whole):
        return np.zeros(len(rules.whole), bool)
    left, right = (random_weights(len(above.baskets.members) + 1, seed) for seed in (0, 1))
    known = above.antecedents().sums(left) + above.consequents().sums(right)
    antecedents, consequents = rules.antecedents(), rules.consequents()
    wanted = antecedents.sums(left[ancestors]) + consequents.sums(right[ancestors])
    order = np.argsort(known)
    match = order[np.searchsorted(known, wanted, sorter=order) % len(known)]
    shares = rules.baskets.counts / np.append(above.baskets.counts, 1)[ancestors].clip(1)

    def share_of(sets: Lists) -> Floats:
        return np.multiply.reduceat(shares[sets.values], sets.starts[:-1])

    def is_close(value: Floats, expected: Floats) -> Flags:
        return np.abs(value - expected) <= tolerance * expected

    count = above.counts()[match] * share_of(antecedents) * share_of(consequents)
    confidence = above.confidences()[match] * share_of(consequents)
    has_ancestor: Flags = known[match] == wanted
    return (
        has_ancestor
        & is_close(rules.counts().astype(float), count)
        & is_close(rules.confidences(), confidence)
    )
