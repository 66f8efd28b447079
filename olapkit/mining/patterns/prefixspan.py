"""PrefixSpan (Pei and others, 2001), with gaps.

An event is the items of one sequence at one time. A pattern's projection lists every event at which
an occurrence can end, not just each sequence's first: under a greatest gap, only a later one may
be near enough to what follows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from olapkit.kernels.native import Words
from olapkit.mining.arrays import Floats, Ints
from olapkit.mining.compiled import compiled, each
from olapkit.mining.patterns.found import Limits, TooMany
from olapkit.mining.patterns.lists import Lists

_JOBS = 8
_FEW = 2000
_PROBES = 12
_FIX = "raise min_support, or set max_size or max_gap."
_Data = tuple[Words, Ints, Ints, Ints, Words, Ints]
"""The events' items, sequences and windows, then each item's events."""


class Events(NamedTuple):
    """Events in the order of their sequences and times, with each one's items in rising order."""

    items: Lists
    sequences: Ints
    times: Floats


def prefixspan(
    events: Events, width: int, limits: Limits, min_gap: float, max_gap: float
) -> tuple[Lists, Words]:
    """The frequent patterns and their counts.

    A pattern is a list of steps: twice an item's code, plus 1 if the item begins a new event.
    """
    windows = _windows(events.sequences, events.times, min_gap, max_gap)
    holders = events.items.transposed(np.arange(width, dtype=np.int32), width)
    data = *events.items, events.sequences, windows, *holders

    def search(most: int) -> list[tuple[Ints, Words, Words]] | None:
        tallies = np.zeros((_JOBS, 2), np.int64)
        goal = limits.least, limits.size, most, limits.items
        parts = each(
            lambda job: _search(data, goal, tallies, job),
            range(_JOBS),
            lambda: tallies.fill(most + 1),
        )
        return None if (tallies.sum(axis=0) > goal[2:]).any() else parts

    if (parts := search(min(limits.most, _FEW))) is None:
        # A pattern costs a scan, so to reach the limit could take hours.
        estimate = np.median(
            each(lambda seed: _estimate(data, limits.least, limits.size, seed), range(7))
        )
        if estimate > 2 * limits.most:
            cause = (
                f"A count of {limits.least:,} gives about {estimate:.0e} patterns, by random "
                f"probes. max_patterns allows {limits.most:,}."
            )
            raise TooMany(cause, _FIX)
        if (parts := search(limits.most)) is None:
            raise limits.exceeded("patterns", _FIX)
    steps, sizes, counts = (np.concatenate(each) for each in zip(*parts, strict=True))
    order = np.lexsort((sizes, -counts))
    return Lists.of_sizes(sizes, steps).take(order), counts[order]


@compiled
def _windows(sequences: Ints, times: Floats, min_gap: float, max_gap: float) -> Ints:
    """For each event, the range of those that may come next. Both ends only rise."""
    windows, low, high = np.empty((len(times), 2), np.int32), 0, 0
    for event in range(len(times)):
        low, high = max(low, event + 1), max(high, event + 1)
        own, time = sequences[event], times[event]
        while low < len(times) and sequences[low] == own and times[low] - time < min_gap:
            low += 1
        while high < len(times) and sequences[high] == own and times[high] - time <= max_gap:
            high += 1
        windows[event, 0], windows[event, 1] = low, high
    return windows


@compiled
def _scan(data: _Data, ends: Ints, last: int, tally: Words, seen: Words, projections: Ints) -> int:
    """Visit each step that can follow a projection, at each event where it does.

    Without room for `projections`, count in `tally` each step's sequences and events, and list
    the steps in `seen`. With it, write the events of the steps that `tally` has a place for.
    """
    starts, items, sequences, windows = data[:4]
    distinct = reached = 0
    for end in ends:
        sequence, low = sequences[end], max(windows[end, 0], reached)
        reached = max(windows[end, 1], low)
        for turn in range(low - 1, reached):
            is_new = turn >= low
            event = turn if is_new else end
            for at in range(starts[event + 1] - 1, starts[event] - 1, -1):
                if not is_new and items[at] <= last:
                    break
                step = 2 * items[at] + is_new
                if not len(projections):
                    seen[distinct] = step
                    distinct += tally[step, 0] == 0
                    tally[step, 0] += tally[step, 2] != sequence + 1
                    tally[step, 1], tally[step, 2] = tally[step, 1] + 1, sequence + 1
                elif tally[step, 2] >= 0:
                    projections[tally[step, 2]] = event
                    tally[step, 2] += 1
    return distinct


@compiled
def _children(
    data: _Data, ends: Ints, last: int, least: int, tally: Words, seen: Words
) -> list[tuple[Ints, int, int]]:
    """The projection, step and count of each frequent pattern that is one step longer."""
    distinct, room = _scan(data, ends, last, tally, seen, ends[:0]), 0
    for step in seen[:distinct]:
        tally[step, 2] = room if tally[step, 0] >= least else -1
        room += tally[step, 1] if tally[step, 0] >= least else 0
    projections, children = np.empty(room, np.int32), []
    if room:
        _scan(data, ends, last, tally, seen, projections)
    for step in seen[:distinct]:
        count, events, end = tally[step, 0], tally[step, 1], tally[step, 2]
        if count >= least:
            children.append((projections[end - events : end], step, count))
        tally[step] = 0
    return children


@compiled
def _search(
    data: _Data, goal: tuple[int, int, int, int], tallies: Words, job: int
) -> tuple[Ints, Words, Words]:
    _, _, sequences, _, holder_starts, holders = data
    least, longest, most, most_items = goal
    width = len(holder_starts) - 1
    tally, seen = np.zeros((2 * width, 3), np.int64), np.empty(2 * width + 1, np.int64)
    path, steps, sizes, counts = [0][:0], [np.int32(0)][:0], [0][:0], [0][:0]
    pending = [(holders, 0, 0, 0)][:0]
    for item in range(job, width, _JOBS):
        ends = holders[holder_starts[item] : holder_starts[item + 1]]
        count = 1 + (sequences[ends[1:]] != sequences[ends[:-1]]).sum()
        pending.append((ends, 2 * item + 1, count, 0))
    while pending and tallies[:, 0].sum() <= most and tallies[:, 1].sum() <= most_items:
        ends, step, count, size = pending.pop()
        del path[size:]
        path.append(step)
        for taken in path:
            steps.append(np.int32(taken))
        sizes.append(size + 1)
        counts.append(count)
        tallies[job, 0], tallies[job, 1] = len(counts), len(steps)
        if size + 1 < longest:
            for own, following, reached in _children(data, ends, step // 2, least, tally, seen):
                pending.append((own, following, reached, size + 1))
    return np.array(steps), np.array(sizes), np.array(counts)


@compiled
def _estimate(data: _Data, least: int, longest: int, seed: int) -> float:
    """The size of the search's tree, from the branching along random paths (Knuth, 1975)."""
    holder_starts, holders = data[4:]
    width, total = len(holder_starts) - 1, 0.0
    tally, seen = np.zeros((2 * width, 3), np.int64), np.empty(2 * width + 1, np.int64)
    np.random.seed(seed)
    for _ in range(_PROBES):
        last, weight = np.random.randint(width), float(width)
        ends = holders[holder_starts[last] : holder_starts[last + 1]]
        total += weight
        for _ in range(longest - 1):
            children = _children(data, ends, last, least, tally, seen)
            if len(children) == 0 or weight > 1e30:
                break
            ends, step, _count = children[np.random.randint(len(children))]
            last, weight = step // 2, weight * len(children)
            total += weight
    return total / _PROBES
