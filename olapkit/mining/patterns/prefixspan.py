"""PrefixSpan (Pei and others, 2001), with gaps.

An event is the items of one sequence at one time. A pattern's projection lists every event at which
an occurrence can end, not just each sequence's first: under a greatest gap, only a later one may
be near enough to what follows.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from olapkit.kernels.native import Words
from olapkit.mining.patterns.compiled import Floats, Ints, compiled, each
from olapkit.mining.patterns.found import Limits
from olapkit.mining.patterns.lists import Lists

_JOBS = 8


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
    tallies = np.zeros((_JOBS, 2), np.int64)
    goal = limits.least, limits.size, limits.most, limits.items

    def search(job: int) -> tuple[Ints, Words, Words]:
        return _search(*events.items, events.sequences, windows, *holders, goal, tallies, job)

    parts = each(search, range(_JOBS), lambda: tallies.fill(limits.most + 1))
    if (tallies.sum(axis=0) > (limits.most, limits.items)).any():
        raise limits.exceeded("patterns", "raise min_support, or set max_size or max_gap.")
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
def _scan(
    starts: Words,
    items: Ints,
    sequences: Ints,
    windows: Ints,
    ends: Ints,
    last: int,
    tally: Words,
    seen: Words,
    projections: Ints,
) -> int:
    """Visit each step that can follow a projection, at each event where it does.

    Without room for `projections`, count in `tally` each step's sequences and events, and list
    the steps in `seen`. With it, write the events of the steps that `tally` has a place for.
    """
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
def _search(
    starts: Words,
    items: Ints,
    sequences: Ints,
    windows: Ints,
    holder_starts: Words,
    holders: Ints,
    goal: tuple[int, int, int, int],
    tallies: Words,
    job: int,
) -> tuple[Ints, Words, Words]:
    least, longest, most, most_items = goal
    width = len(holder_starts) - 1
    tally, seen = np.zeros((2 * width, 3), np.int64), np.empty(2 * width + 1, np.int64)
    path, steps, sizes, counts = [0][:0], [np.int32(0)][:0], [0][:0], [0][:0]
    pending = [(holders[:0], 0, 0, 0)][:0]
    for item in range(job, width, _JOBS):
        ends = holders[holder_starts[item] : holder_starts[item + 1]]
        pending.append((ends, 2 * item + 1, 0, len(np.unique(sequences[ends]))))
    while pending and tallies[:, 0].sum() <= most and tallies[:, 1].sum() <= most_items:
        ends, step, size, count = pending.pop()
        del path[size:]
        path.append(step)
        for taken in path:
            steps.append(np.int32(taken))
        sizes.append(size + 1)
        counts.append(count)
        tallies[job, 0], tallies[job, 1] = len(counts), len(steps)
        if size + 1 == longest:
            continue
        last, room = step // 2, 0
        distinct = _scan(starts, items, sequences, windows, ends, last, tally, seen, ends[:0])
        for step in seen[:distinct]:
            tally[step, 2] = room if tally[step, 0] >= least else -1
            room += tally[step, 1] if tally[step, 0] >= least else 0
        projections = np.empty(room, np.int32)
        if room:
            _scan(starts, items, sequences, windows, ends, last, tally, seen, projections)
        for step in seen[:distinct]:
            if tally[step, 0] >= least:
                own = projections[tally[step, 2] - tally[step, 1] : tally[step, 2]]
                pending.append((own, step, size + 1, tally[step, 0]))
            tally[step] = 0
    return np.array(steps), np.array(sizes), np.array(counts)
