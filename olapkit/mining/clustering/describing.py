"""Each cluster in the data's own units, and in a line of words."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.clustering.space import Feature
from olapkit.output.values import one_line

_NOTABLE, _MOST_TRAITS = 0.3, 3


class Trait(NamedTuple):
    """A cluster's typical value, and by how many standard deviations it stands out."""

    typical: Any
    strength: float = 0.0
    words: str = ""


class Middles(NamedTuple):
    """A number's middle in each cluster and in all rows, and the deviation of its warped values.

    A middle is the mean, or the median of a feature that is skewed enough to be logged.
    """

    own: Sequence[float | None]
    usual: float | None
    spread: float


def figures_of(feature: Feature, values: Floats, groups: list[Codes]) -> Middles | Floats:
    """For a category, the counts of its members and the unknown: by cluster, then of the noise."""
    if feature.kind == "category":
        width = len(feature.members) + 1
        places = np.nan_to_num(values, nan=width - 1).astype(np.int64)
        counts = [np.bincount(places[rows], minlength=width) for rows in groups]
        return np.array([*counts, np.bincount(places, minlength=width) - sum(counts)], float)

    def middle(some: Floats) -> float | None:
        if not len(some := some[~np.isnan(some)]):
            return None
        return float(np.median(some) if feature.is_logged else some.mean())

    known = values[~np.isnan(values)]
    spread = feature.warped(known).std() if len(known) and np.ptp(known) else np.inf
    return Middles([middle(values[rows]) for rows in groups], middle(known), float(spread))


def describe(
    features: Sequence[Feature],
    figures: Iterable[Middles | Floats],
    numbers: Codes,
    sizes: Codes,
    rows: int,
) -> pa.Table:
    """A row for each cluster: its size, its typical value of each feature, and a description."""
    traits = [
        list(_numbers(each, own) if isinstance(own, Middles) else _members(each, own, len(sizes)))
        for each, own in zip(features, figures, strict=True)
    ]
    lines = []
    for own in zip(*traits, strict=True):
        ranked = sorted(own, key=lambda trait: -trait.strength)[:_MOST_TRAITS]
        words = ", ".join(trait.words for trait in ranked if trait.strength >= _NOTABLE)
        lines.append(one_line(words) or "near the average")
    head = {"cluster": numbers, "rows": sizes, "share": sizes / rows}
    taken = (*head, "description")
    typical = {
        f"{each.name} (input)" if each.name in taken else each.name: [t.typical for t in column]
        for each, column in zip(features, traits, strict=True)
    }
    return pa.table(head | typical | {"description": pa.array(lines, pa.string())})


def _numbers(feature: Feature, middles: Middles) -> Iterator[Trait]:
    own, usual, spread = middles
    for typical in own:
        if typical is None or usual is None:
            yield Trait(None, float(usual is not None), f"no {feature.name}")
            continue
        gap = float(np.diff(feature.warped(np.array([usual, typical])))[0] / spread)
        word = (("low", "high"), ("early", "late"))[feature.kind == "date"][gap > 0]
        value, other = _value(feature, typical), _value(feature, usual)
        words = f"{word} {feature.name} ({spell(value)} against {spell(other)})"
        yield Trait(value, abs(gap), words)


def _members(feature: Feature, counts: Floats, clusters: int) -> Iterator[Trait]:
    members, usual = [*feature.members, None], counts.sum(axis=0) / counts.sum()
    for own in counts[:clusters]:
        shares = own / own.sum()
        at = (shares - usual).argmax()
        strength = (shares[at] - usual[at]) / (np.sqrt(usual[at] * (1 - usual[at])) or 1)
        member = "unknown" if members[at] is None else members[at]
        words = f"{feature.name} {member} ({shares[at]:.0%} against {usual[at]:.0%})"
        yield Trait(members[shares.argmax()], strength, words)


def _value(feature: Feature, number: float) -> Any:
    if feature.kind == "date":
        return np.datetime64(int(np.floor(number)), "D").item()
    return feature.members[round(number)] if feature.kind == "ordinal" else number


def spell(value: Any) -> str:
    if isinstance(value, float | int):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"
    return str(value)
