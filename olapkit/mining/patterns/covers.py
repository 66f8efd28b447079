"""Chooses among a few sets, each an integer's bits, by branch and bound."""

from __future__ import annotations

from collections.abc import Sequence

_STEPS = 1_000_000


def best_cover(sets: Sequence[int], count: int, to_beat: int) -> tuple[list[int] | None, bool]:
    """Up to `count` positions whose sets cover most, if that is over `to_beat` elements.

    Also says whether the search ran to its end. No choice adds more than its sets would alone.
    """
    best: list[int] | None = None
    steps = _STEPS

    def extend(chosen: list[int], covered: int, others: Sequence[int]) -> None:
        nonlocal best, to_beat, steps
        area, room = covered.bit_count(), count - len(chosen)
        if area > to_beat:
            best, to_beat = chosen, area
        steps -= len(others)
        reach = covered
        for at in others:
            reach |= sets[at]
        gains = {at: gain for at in others if (gain := (sets[at] & ~covered).bit_count())}
        order = sorted(gains, key=gains.__getitem__, reverse=True)
        for place, at in enumerate(order if room else ()):
            bound = min(
                area + sum(gains[each] for each in order[place : place + room]), reach.bit_count()
            )
            if steps < 0 or bound <= to_beat:
                break
            extend([*chosen, at], covered | sets[at], order[place + 1 :] if room > 1 else ())

    extend([], 0, range(len(sets)))
    return best, steps >= 0
