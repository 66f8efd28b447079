"""The best test on one feature at each node of a tree's level, from counts alone.

Follows Quinlan, C4.5 (1993) and "Improved use of continuous attributes" (1996). A test that is
picked from many pays for it in bits: for its threshold, or for its grouping of the values.

The kernels are plain loops, which numba compiles several times faster than array expressions.
"""

import math

import numpy as np

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.compiled import compiled

TIE = 1e-9
_MOST_GROUPED = 100


def _partition_bits() -> Floats:
    """log2 of the ways to put n values into k groups: Stirling's numbers of the second kind."""
    ways = np.eye(_MOST_GROUPED + 1)
    for size in range(2, len(ways)):
        ways[size, 1:] = np.arange(1, len(ways)) * ways[size - 1, 1:] + ways[size - 1, :-1]
    return np.log2(np.maximum(ways, 1))


_PARTITION_BITS = _partition_bits()


@compiled
def _weight(counts: Floats) -> float:
    total = 0.0
    for count in counts:
        total += count
    return total


@compiled
def _add(target: Floats, counts: Floats, times: float) -> None:
    for label in range(len(target)):
        target[label] += times * counts[label]


@compiled
def _information(weight: float) -> float:
    return weight * math.log2(weight) if weight > TIE else 0.0


@compiled
def _impurity(counts: Floats, gini: bool) -> float:
    """Entropy in bits, or the Gini index, times the weight of the counts."""
    total, parts = _weight(counts), 0.0
    for count in counts:
        parts += count * count if gini else _information(count)
    return total - parts / max(total, TIE) if gini else _information(total) - parts


@compiled
def _threshold(
    counts: Floats, classes: Floats, total: float, least: float, gini: bool, pays: bool, to: Codes
) -> tuple[float, float]:
    """The best cut's gain and split information, both times `total`. `to` gets its branches."""
    left, right, known = np.zeros(len(classes)), np.zeros(len(classes)), _weight(classes)
    _add(right, classes, 1.0)
    best, place, tried, below, size = math.inf, 0, 0, 0.0, 0.0
    for at in range(len(counts) - 1):
        _add(left, counts[at], 1.0)
        _add(right, counts[at], -1.0)
        below += _weight(counts[at])
        if min(below, known - below) >= least - TIE:
            tried += 1
            remains = _impurity(left, gini) + _impurity(right, gini)
            if remains < best - TIE:
                best, place, size = remains, at + 1, below
    for at in range(place, len(counts)):
        to[at] = 1
    parts = _information(size) + _information(known - size) + _information(total - known)
    price = math.log2(tried) if pays and tried and not gini else 0.0
    return _impurity(classes, gini) - best - price, _information(total) - parts


@compiled
def _most_alike(groups: Floats, own: Floats, owner: Codes, gini: bool) -> tuple[int, int]:
    """The two groups whose union loses the least. A group is held by its first value."""
    both, loss, kept, gone = np.zeros(groups.shape[1]), math.inf, 0, 0
    for one in range(len(groups)):
        for other in range(one + 1, len(groups)):
            if owner[one] == one and owner[other] == other:
                for label in range(len(both)):
                    both[label] = groups[one, label] + groups[other, label]
                lost = _impurity(both, gini) - own[one] - own[other]
                if lost < loss - TIE:
                    loss, kept, gone = lost, one, other
    return kept, gone


@compiled
def _grouping(
    counts: Floats, classes: Floats, total: float, least: float, gini: bool, merge: bool, to: Codes
) -> tuple[float, float]:
    """Like `_threshold`. It starts from a branch for each value, and merges them two at a time."""
    values, before = len(counts), _impurity(classes, gini)
    groups, own, owner = np.zeros(counts.shape), np.zeros(values), np.zeros(values, np.int64)
    for at in range(values):
        _add(groups[at], counts[at], 1.0)
        own[at], owner[at] = _impurity(counts[at], gini), at
    best, spread, widest = -math.inf, 1.0, before - _weight(own)
    for left in range(values, 1, -1):
        gain, large = before - _weight(own), 0
        if gain < widest / 2 - TIE:
            break
        gain -= _PARTITION_BITS[values, left] if left < values and not gini else 0.0
        information = _information(total) - _information(total - _weight(classes))
        for at in range(values):
            if owner[at] == at:
                information -= _information(_weight(groups[at]))
                large += _weight(groups[at]) >= least - TIE
        if large >= 2 and gain / information > best / spread + TIE:
            best, spread, made = gain, information, 0
            for at in range(values):
                to[at] = made if owner[at] == at else to[owner[at]]
                made += owner[at] == at
        if not merge or left == 2 or values > _MOST_GROUPED:
            break
        kept, gone = _most_alike(groups, own, owner, gini)
        _add(groups[kept], groups[gone], 1.0)
        own[kept], own[gone] = _impurity(groups[kept], gini), 0.0
        for at in range(values):
            owner[at] = kept if owner[at] == gone else owner[at]
    return best, spread


@compiled
def best_tests(
    starts: Codes,
    counts: Floats,
    totals: Floats,
    is_number: bool,
    least: float,
    gini: bool,
    penalize: bool,
    merge: bool,
) -> tuple[Floats, Floats, Codes]:
    """Each node's gain (-inf without a test) and split information, and each value's branch.

    `counts[starts[n]:starts[n + 1]]` are the classes of each known value at node `n`, in order.
    `totals[n]` includes the rows whose value is missing, which lower the gain.
    """
    gains, spreads = np.zeros(len(totals)), np.zeros(len(totals))
    branches = np.zeros(len(counts), np.int64)
    for node in range(len(totals)):
        own, to = counts[starts[node] : starts[node + 1]], branches[starts[node] : starts[node + 1]]
        classes, total = np.zeros(counts.shape[1]), totals[node]
        for at in range(len(own)):
            _add(classes, own[at], 1.0)
        if is_number:
            side = max(least, min(25.0, _weight(classes) / len(classes) / 10 if penalize else 0.0))
            gain, spread = _threshold(own, classes, total, side, gini, penalize, to)
        else:
            gain, spread = _grouping(own, classes, total, least, gini, merge, to)
        gains[node], spreads[node] = gain / total, max(spread / total, TIE)
    return gains, spreads, branches
