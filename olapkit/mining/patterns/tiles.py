"""The tile that covers most of what is still uncovered (Geerts, Goethals and Mielikäinen, 2004).

A tile is an itemset with all the baskets that hold it. The search walks the closed itemsets depth
first, from a greedy first answer, and skips each branch whose bound cannot beat the best so far.
"""

from __future__ import annotations

import numpy as np

from olapkit.kernels.native import Words
from olapkit.mining.arrays import Flags, Ints
from olapkit.mining.compiled import compiled


@compiled
def best_tile(
    starts: Words, ranks: Ints, is_open: Ints, width: int, effort: int
) -> tuple[Ints, bool]:
    """The best tile's baskets, and whether the search ended within `effort` visits of a cell.

    Each basket's ranks rise. `is_open` is 1 for each of those cells that is uncovered. A node of
    the search is a list of baskets, and the rank below which items may still be added.
    """
    everyone = np.arange(len(starts) - 1).astype(np.int32)
    counts, opens, free = np.zeros((3, width), np.int64)
    bounds, seen = np.zeros(width, np.int64), np.empty(width + 1, np.int64)
    best, chosen = _dive(starts, ranks, is_open, everyone, counts, opens, seen)
    pending = [(everyone, width, 0, 1 << 60)]
    is_member, members = np.zeros(width, np.bool_), np.empty(width + 1, np.int32)
    areas = np.zeros(width + 2, np.int64)
    held = 0
    while pending and effort > 0:
        baskets, limit, kept, bound = pending.pop()
        if bound <= best:
            continue
        is_member[members[kept:held]] = False
        held = kept
        distinct, visits = _tally(starts, ranks, is_open, baskets, counts, opens, seen)
        effort -= visits + 50
        gain, is_closed = 0, True
        for item in seen[:distinct]:
            if counts[item] == len(baskets):
                gain += opens[item]
                if not is_member[item]:
                    is_closed &= item <= limit  # else another branch has these baskets
                    is_member[item], members[held] = True, item
                    held += 1
        if is_closed and gain > best:
            best, chosen = gain, baskets
        if (
            is_closed
            and _bound(starts, ranks, is_open, baskets, limit, is_member, bounds, areas) > best
        ):
            children, room = np.sort(seen[:distinct])[::-1], 0
            for item in children:
                free[item] = room if bounds[item] > best else -1
                room += counts[item] if bounds[item] > best else 0
            delivered = np.empty(room, np.int32)
            for basket in baskets:
                for at in range(starts[basket], starts[basket + 1]):
                    if free[ranks[at]] >= 0:
                        delivered[free[ranks[at]]] = basket
                        free[ranks[at]] += 1
            for item in children:
                if free[item] >= 0:
                    own = delivered[free[item] - counts[item] : free[item]]
                    pending.append((own, item, held, bounds[item]))
        for item in seen[:distinct]:
            counts[item] = opens[item] = bounds[item] = 0
    return chosen, len(pending) == 0


@compiled
def _tally(
    starts: Words,
    ranks: Ints,
    is_open: Ints,
    baskets: Ints,
    counts: Words,
    opens: Words,
    seen: Words,
) -> tuple[int, int]:
    """Count each item's cells, and its open ones. Returns how many items and cells were seen."""
    distinct = visits = 0
    for basket in baskets:
        visits += starts[basket + 1] - starts[basket]
        for at in range(starts[basket], starts[basket + 1]):
            item = seen[distinct] = ranks[at]
            distinct += counts[item] == 0
            counts[item] += 1
            opens[item] += is_open[at]
    return distinct, visits


@compiled
def _bound(
    starts: Words,
    ranks: Ints,
    is_open: Ints,
    baskets: Ints,
    limit: int,
    is_member: Flags,
    bounds: Words,
    areas: Words,
) -> int:
    """The most that a larger set can gain, and in `bounds` that for each next item.

    With k more items, only a basket that has k candidates stays, and it gains k cells at most.
    """
    longest = 0
    for basket in baskets:
        own = candidates = fresh = 0
        for at in range(starts[basket], starts[basket + 1]):
            own += is_open[at] * is_member[ranks[at]]
        for at in range(starts[basket], starts[basket + 1]):
            if ranks[at] >= limit:
                break
            if not is_member[ranks[at]]:
                candidates, fresh = candidates + 1, fresh + is_open[at]
                bounds[ranks[at]] += own + fresh
        for more in range(1, candidates + 1):
            areas[more] += own + min(more, fresh)
        longest = max(longest, candidates)
    most: int = areas[: longest + 1].max()
    areas[: longest + 1] = 0
    return most


@compiled
def _dive(
    starts: Words,
    ranks: Ints,
    is_open: Ints,
    baskets: Ints,
    counts: Words,
    opens: Words,
    seen: Words,
) -> tuple[int, Ints]:
    """A good tile, by adding again and again the item that gives the largest one."""
    best, chosen = 0, baskets
    while len(baskets):
        distinct, _ = _tally(starts, ranks, is_open, baskets, counts, opens, seen)
        for basket in baskets:
            own = 0
            for at in range(starts[basket], starts[basket + 1]):
                own += is_open[at] * (counts[ranks[at]] == len(baskets))
            for at in range(starts[basket], starts[basket + 1]):
                opens[ranks[at]] += own * (counts[ranks[at]] < len(baskets))
        gain, most, following = 0, 0, -1
        for item in seen[:distinct]:
            if counts[item] == len(baskets):
                gain += opens[item]
            elif opens[item] > most:
                most, following = opens[item], item
            counts[item] = opens[item] = 0
        if gain > best:
            best, chosen = gain, baskets
        narrower, size = np.empty_like(baskets), 0
        for basket in baskets:
            narrower[size] = basket
            for at in range(starts[basket], starts[basket + 1]):
                size += ranks[at] == following
        baskets = narrower[:size]
    return best, chosen
