"""How far each cell's change between two periods departs from that of the other cells."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from olapkit.mining.arithmetic import quotient
from olapkit.mining.arrays import Codes, Flags, Floats, combine, positions
from olapkit.mining.discovery.cells import columns_of
from olapkit.mining.discovery.noise import Noise
from olapkit.mining.discovery.survey import Slab
from olapkit.mining.measures import Measure
from olapkit.mining.significance import two_sided

ENOUGH_FACTS = 10
FEWEST_PAIRS = 6


class Contrast(NamedTuple):
    """For each cell of a slab: how much of the departure it explains, and its score.

    `own` is the size of its own change, which tells a cell from its complement. `count_scores`
    are those of its number of facts, where a sum's own noise could hide a change in that.
    """

    slab: Slab
    gains: Floats
    scores: Floats
    own: Floats
    count_scores: Floats | None

    @property
    def is_large(self) -> Flags:
        return np.asarray(self.slab.counts.sum(axis=1) >= ENOUGH_FACTS)


def contrast(slab: Slab, total: Slab, measure: Measure) -> Contrast:
    gains, scores = _departures(slab, total, measure)
    own = np.nan_to_num(np.abs(np.diff(slab.values)[:, 0]))
    return Contrast(slab, gains, scores, own, _by_count(slab) if _is_additive(measure) else None)


def _departures(slab: Slab, total: Slab, measure: Measure) -> tuple[Floats, Floats]:
    compare = _ratios if measure.y else _amounts if measure.is_amount else _values
    gaps, variances, weights = compare(slab, total)
    inside = (weights > 0) & (weights < 1 - 1e-9)
    scores = quotient(gaps, np.sqrt(np.where(inside, variances.clip(min=0), np.nan)), 0)
    return np.nan_to_num(quotient(gaps**2, np.where(inside, weights * (1 - weights), 0))), scores


def by_history(
    now: Contrast, past: Slab, total: Slab, pairs: Sequence[Sequence[int]], measure: Measure
) -> Floats:
    """P-values by how each cell's own score scattered in other pairs of periods. 0 if unknown.

    Among steady series, one that always wavers would else be the culprit every time.
    """
    scores = [_departures(past.during(each), total.during(each), measure)[1] for each in pairs]
    squares = np.column_stack(scores) ** 2
    sums, sizes = np.nansum(squares, axis=1), (~np.isnan(squares)).sum(axis=1)
    variances = quotient(sums + quotient(sums.sum(), sizes.sum(), 0), sizes + 1)
    lines = positions(now.slab.members, past.members, columns_of(past.axes))
    variances, sizes = (np.append(each, 0)[lines] for each in (variances, sizes))
    # Neighbouring changes share a period, so each is worth two thirds of an observation.
    freedom = np.where(sizes >= FEWEST_PAIRS, sizes * 2 / 3, 0)
    p = np.nan_to_num(two_sided(now.scores / np.sqrt(variances.clip(min=1e-24)), freedom))
    return np.where(_is_rounding(now.own, np.abs(np.diff(past.values[:, pairs]))), 1, p)


def _is_rounding(now: Floats, past: Floats) -> Flags:
    """Which changes are just the usual least step, among figures that mostly stand still.

    Rounding hides the noise of such figures, so the scores take any step for a finding.
    """
    moves = past[past > 1e-9 * np.nanmax(past, initial=0)]
    step = moves.min(initial=np.inf)
    is_usual = np.isclose(moves, step, atol=0).sum() >= FEWEST_PAIRS
    return np.asarray(np.isclose(now, step, atol=0) & is_usual & (np.median(now) < 1.5 * step))


def _is_additive(measure: Measure) -> bool:
    return measure.x is not None and measure.y is None


def _by_count(slab: Slab) -> Floats:
    """The likelihood ratio test of each cell's facts against its peers', as a normal score.

    Peers are all other cells, or those that differ in one level only, or for two levels both kinds
    at once: whichever leaves least noise. Within a store, it matters not how many customers came.
    """
    own, codes = slab.counts, slab.codes

    def peers(kept: Sequence[Codes]) -> Floats:
        groups = combine(kept, len(own))[0]
        return np.column_stack([np.bincount(groups, each)[groups] for each in own.T]) - own

    rest = peers([])
    lines = [peers([*codes[:at], *codes[at + 1 :]]) for at in range(len(codes)) if len(codes) > 1]
    choices = [([rest], [1]), *(([each], [1]) for each in lines)]
    choices += [([*lines, rest - lines[0] - lines[1]], [1, 1, -1])] if len(codes) == 2 else []
    found, size = list[tuple[float, Floats]](), own.sum(axis=1)
    for others, signs in choices:
        odds = np.exp(np.array(signs) @ [np.diff(np.log(each + 0.5))[:, 0] for each in others])
        expected = (size / (1 + odds))[:, None] * np.column_stack([np.ones(len(own)), odds])
        deviance = 2 * (own * np.log(np.where(own > 0, quotient(own, expected, 1), 1))).sum(axis=1)
        sizes = np.array([each.sum(axis=1) for each in others])
        doubt = 1 + quotient(size, sizes, np.inf).sum(axis=0)  # the peers' odds are estimates too
        scores = np.sign(own[:, 1] - expected[:, 1]) * np.sqrt(deviance.clip(min=0) / doubt)
        large = (size >= ENOUGH_FACTS) & (sizes >= ENOUGH_FACTS).all(axis=0)
        if not found or 2 * large.sum() > (size >= ENOUGH_FACTS).sum():
            noise = max(Noise.of(scores[large] ** 2).variance, 1) * (1 + 0.1 * len(others))
            found.append((noise, scores))
    return min(found, key=lambda each: each[0])[1]


def _amounts(slab: Slab, total: Slab) -> tuple[Floats, Floats, Floats]:
    """If nothing happened in a cell, each of its facts is as likely as any to be a later one.

    The variance comes from the cell's own facts, so a single huge one is no finding.
    """
    sizes, whole = (each.parts.get("size", np.abs(each.values)) for each in (slab, total))
    later = quotient(whole[0, 1], whole.sum(), 0.5)
    sides = np.array([-later, 1 - later])
    weights = quotient(sizes.sum(axis=1), whole.sum(), 0)
    gaps = slab.values @ sides - weights * (total.values[0] @ sides)
    if "xx" in slab.parts:
        squares = _with_the_rest(slab.parts["xx"].sum(axis=1), total.parts["xx"].sum(), weights)
    else:
        size = sizes.sum(axis=1)
        squares = size * quotient(size, slab.counts.sum(axis=1), 1).clip(min=1) * (1 - weights)
    return gaps, later * (1 - later) * squares, weights


def _ratios(slab: Slab, total: Slab) -> tuple[Floats, Floats, Floats]:
    """A cell pulls a ratio R by sum(x - R y) / sum(y): through its own rate, or its weight."""
    ratio, scale = total.values[0], quotient(1, total.parts["y"][0])

    def squares(of: Slab) -> Floats:
        spread = of.parts["xx"] - 2 * ratio * of.parts["xy"] + ratio**2 * of.parts["yy"]
        return np.asarray((spread * scale**2).sum(axis=1))

    pulls = (slab.parts["x"] - ratio * slab.parts["y"]) * scale
    pulls[np.abs(pulls) < 1e-12 * np.abs(ratio)] = 0
    weights = (slab.parts["y"] * scale).mean(axis=1)
    return (
        pulls[:, 1] - pulls[:, 0],
        _with_the_rest(squares(slab), squares(total)[0], weights),
        weights,
    )


def _values(slab: Slab, total: Slab) -> tuple[Floats, Floats, Floats]:
    """Nothing is known of the measure but that more facts make it steadier."""
    weights = quotient(slab.counts.sum(axis=1), total.counts.sum(), 0)
    gaps = (np.diff(slab.values)[:, 0] - np.diff(total.values)[0, 0]) * weights
    return gaps, (1 / slab.counts.clip(min=1)).sum(axis=1) * weights**2 * (1 - weights), weights


def _with_the_rest(own: Floats, whole: float, weights: Floats) -> Floats:
    return own * (1 - weights) ** 2 + (whole - own) * weights**2


def is_regular(contrasts: Sequence[Contrast], total: Slab) -> bool:
    """Whether cells get facts by schedule, as in a table of monthly figures, and not by chance."""
    later = float(quotient(total.counts[0, 1], total.counts.sum(), 0.5))
    counts = np.vstack([each.slab.counts for each in contrasts])
    chance = later * (1 - later) * counts.sum(axis=1)
    return bool(quotient((counts @ [-later, 1 - later]) ** 2, chance, 1).mean() < 0.2)


def p_values(
    contrasts: Sequence[Contrast], background: Sequence[Contrast], measure: Measure, regular: bool
) -> list[Floats]:
    """Judge the scores by how widely those of the `background` scatter, cuboid by cuboid.

    Facts that come by chance scatter at least as much as chance has it, and often more, as the
    lines of a ticket come together.
    """
    is_known = bool(measure.x) or measure.is_amount
    by_sum = _judge(contrasts, background, is_known, regular)
    if not regular and _is_additive(measure):
        by_count = _judge(_counted(contrasts), _counted(background), True, False)
        agree = (
            np.sign(c.count_scores) * c.scores > 2 for c in contrasts if c.count_scores is not None
        )
        return [
            (2 * np.where(same, np.minimum(one, other), other)).clip(max=1)
            for one, other, same in zip(by_count, by_sum, agree, strict=True)
        ]
    return by_sum


def _judge(
    contrasts: Sequence[Contrast], background: Sequence[Contrast], is_known: bool, regular: bool
) -> list[Floats]:
    samples = [c.scores[np.isfinite(c.scores) & (regular | c.is_large)] ** 2 for c in background]
    if is_known:
        noises = [Noise.of(each, fitted=1) for each in samples]
    else:  # medians and the like move in jumps, so their scores have long tails
        noises = [Noise(each.mean() if len(each) else 1, max(len(each) - 1, 0)) for each in samples]
    freedoms = np.array([each.freedom for each in noises])
    variance = float(quotient(freedoms @ [each.variance for each in noises], freedoms.sum(), 1))
    pooled = Noise(variance, freedoms.max() if regular else freedoms.sum())
    found = []
    for each, own in zip(contrasts, noises, strict=True):
        # A cuboid with enough cells speaks for itself: products scatter less than customers do.
        variance, freedom = own.toward(pooled, 10 if own.freedom < 30 else 1)
        if is_known and not regular:
            scores = each.scores / max(variance, 1) ** 0.5
            found.append(np.where(each.is_large, two_sided(scores), np.nan))
        else:
            scores = np.where(regular | each.is_large, each.scores, np.nan)
            scores = np.where(np.abs(scores) < 1e-9, 0, scores) / max(variance, 1e-24) ** 0.5
            found.append(two_sided(scores, freedom if is_known else min(freedom, 6)))
    return found


def _counted(contrasts: Sequence[Contrast]) -> list[Contrast]:
    return [c._replace(scores=c.count_scores) for c in contrasts if c.count_scores is not None]
