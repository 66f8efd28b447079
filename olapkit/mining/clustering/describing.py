"""Each cluster in the data's own units, and in a line of words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.mining.clustering.space import Feature
from olapkit.mining.preparation.columns import Codes, Floats
from olapkit.output.values import one_line

_NOTABLE, _MOST_TRAITS = 0.3, 3


class Trait(NamedTuple):
    """A cluster's typical value, and by how many standard deviations it stands out."""

    typical: Any
    strength: float = 0.0
    words: str = ""


def describe(
    features: Sequence[Feature], values: Sequence[Floats], clusters: Codes, groups: list[Codes]
) -> pa.Table:
    """A row for each cluster: its size, its typical value of each feature, and a description."""
    traits = [
        list((_members if each.kind == "category" else _numbers)(each, column, groups))
        for each, column in zip(features, values, strict=True)
    ]
    lines = []
    for own in zip(*traits, strict=True):
        ranked = sorted(own, key=lambda trait: -trait.strength)[:_MOST_TRAITS]
        words = ", ".join(trait.words for trait in ranked if trait.strength >= _NOTABLE)
        lines.append(one_line(words) or "near the average")
    sizes = np.array([len(rows) for rows in groups], np.int64)
    numbers = pa.array([clusters[rows[0]] for rows in groups], pa.int64())
    head = {"cluster": numbers, "rows": sizes, "share": sizes / len(clusters)}
    taken = (*head, "description")
    typical = {
        f"{each.name} (input)" if each.name in taken else each.name: [t.typical for t in column]
        for each, column in zip(features, traits, strict=True)
    }
    return pa.table(head | typical | {"description": pa.array(lines, pa.string())})


def _numbers(feature: Feature, values: Floats, groups: list[Codes]) -> Iterator[Trait]:
    """Means, or medians where the feature is skewed enough to be logged."""

    def middle(some: Floats) -> float:
        return float(np.median(some) if feature.is_logged else some.mean())

    known = values[~np.isnan(values)]
    usual = middle(known) if len(known) else 0.0
    spread = feature.warped(known).std() if len(known) and np.ptp(known) else np.inf
    for rows in groups:
        own = values[rows]
        if not len(own := own[~np.isnan(own)]):
            yield Trait(None, float(len(known) > 0), f"no {feature.name}")
            continue
        typical = middle(own)
        gap = float(np.diff(feature.warped(np.array([usual, typical])))[0] / spread)
        word = (("low", "high"), ("early", "late"))[feature.kind == "date"][gap > 0]
        value, other = _value(feature, typical), _value(feature, usual)
        words = f"{word} {feature.name} ({spell(value)} against {spell(other)})"
        yield Trait(value, abs(gap), words)


def _members(feature: Feature, values: Floats, groups: list[Codes]) -> Iterator[Trait]:
    members = [*feature.members, None]
    places = np.nan_to_num(values, nan=len(members) - 1).astype(np.int64)
    usual = np.bincount(places, minlength=len(members)) / len(places)
    for rows in groups:
        shares = np.bincount(places[rows], minlength=len(members)) / len(rows)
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
