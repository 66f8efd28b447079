"""From rows to points: each feature filled, scaled and weighted as it was when fitted."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.errors import OlapError
from olapkit.mining.arithmetic import blocks
from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.distances import ANGLES, Distance, Metric
from olapkit.mining.columns import codes, kind_of, tally, texts
from olapkit.mining.methods import bad_value

Scaling: TypeAlias = Literal["z-score", "min-max", "robust", "log", "none"]
Kind: TypeAlias = Literal["number", "date", "ordinal", "flag", "category"]

MOST_COORDINATES = 500_000_000
LARGEST = 1e150
_DAY = 86_400_000_000


@dataclass(frozen=True)
class Feature:
    """`text` is how a query is asked for it. A missing number counts as `fill`."""

    name: str
    text: str
    kind: Kind
    weight: float = 1.0
    members: Sequence[str] = ()
    is_logged: bool = False
    centre: float = 0.0
    unit: float = 1.0
    fill: float = 0.0

    def values(self, column: Any) -> Floats:
        """Numbers, days since 1970, or places among the members, with NaN for what is missing."""
        if column.null_count == len(column):
            return np.full(len(column), np.nan)
        if self.kind in ("category", "ordinal"):
            column = texts(column)
            places = codes(column, self.members)
            if self.kind == "ordinal" and len(odd := column.filter(places < 0).drop_null()):
                cause = f"'{self.name}' holds {odd[0].as_py()!r}, which its order does not list."
                raise OlapError("bad-value", cause, "list all its values under 'ordinal'.")
            return np.where(np.asarray(column.is_valid()), places, np.nan)
        self.check(column.type)
        if self.kind == "date":
            column = column.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
        found: Floats = pc.cast(column, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if not (finite := np.isfinite(found)).all():
            found = np.where(finite, found, np.nan)
        if self.kind == "flag":
            return np.abs(np.sign(found))
        return found / _DAY if self.kind == "date" else found

    def check(self, found: pa.DataType) -> None:
        is_flag = self.kind == "flag" and pa.types.is_boolean(found)
        wanted = "date" if self.kind == "date" else "number"
        if not is_flag and kind_of(found, self.name) != wanted:
            cause = f"'{self.name}' holds {found} values, where {wanted}s are needed."
            raise OlapError("not-a-number", cause, f"name a column of {wanted}s.")

    def logged(self, scale: Scaling) -> Feature:
        return replace(self, is_logged=scale == "log" and self.kind == "number")

    def warped(self, values: Floats) -> Floats:
        return np.sign(values) * np.log1p(np.abs(values)) if self.is_logged else values

    def fitted(self, column: Any, scale: Scaling) -> Feature:
        if self.kind == "category":
            return replace(self, members=tally(column)[0])
        self = self.logged(scale)
        known = self.warped(self.values(column))
        known = known[~gaps] if (gaps := np.isnan(known)).any() else known
        if not len(known):
            return self
        with np.errstate(over="ignore", invalid="ignore"):
            figures = [float(each(known)) for each in (np.min, np.max, np.mean, np.std)]
        return self.scaled(scale, figures, lambda: np.quantile(known, [0.25, 0.5, 0.75]).tolist())

    def scaled(
        self, scale: Scaling, figures: Sequence[float], quartiles: Callable[[], Sequence[float]]
    ) -> Feature:
        """Fitted to values with this least, greatest, mean and standard deviation."""
        least, most, mean, deviation = figures
        if max(-least, most) > LARGEST:
            cause = f"'{self.name}' holds numbers too large to be squared."
            raise OlapError("bad-value", cause, "choose the scale 'log', or filter them out.")
        mean = mean if least < most else least
        if scale == "none" or self.kind == "flag":
            centre, unit = 0.0, 1.0
        elif scale == "min-max":
            centre, unit = (0, len(self.members) - 1) if self.members else (least, most - least)
        elif scale == "robust":
            lower, centre, upper = quartiles()
            unit = upper - lower or most - least
        else:
            centre, unit = mean, deviation if least < most else 1.0
        return replace(self, centre=centre, unit=unit or 1.0, fill=mean)


@dataclass(frozen=True)
class Space:
    """The features and the distance."""

    features: Sequence[Feature]
    distance: Distance
    power: float
    scale: Scaling

    @property
    def metric(self) -> Metric:
        kinds, weights = zip(*((each.kind, each.weight) for each in self.features), strict=True)
        return Metric(self.distance, self.power, kinds, weights)

    def values(self, columns: Sequence[Any]) -> list[Floats]:
        return [each.values(column) for each, column in zip(self.features, columns, strict=True)]

    def stretch(self, feature: Feature) -> float:
        """The factor that turns a plain Minkowski distance into the weighted one."""
        if self.distance in ("mixed", "correlation"):
            return 1.0
        return feature.weight if self.power == math.inf else feature.weight ** (1 / self.power)

    def points(self, values: Sequence[Floats]) -> Floats:
        """Under all but the mixed distance, a category is a coordinate for each member and one
        for the unknown, so sized that two different members are 1 apart."""
        is_mixed, rows = self.distance == "mixed", len(values[0])
        widths = [
            len(each.members) + 1 if each.kind == "category" and not is_mixed else 1
            for each in self.features
        ]
        if rows * sum(widths) > MOST_COORDINATES:
            cause = f"{rows:,} rows of {sum(widths):,} coordinates are too many to hold."
            fix = "leave out categories with many members, or fit a slice and 'assign' the rest."
            raise OlapError("too-large", cause, fix)
        found = np.zeros((rows, sum(widths)))
        for part in blocks(rows, 16 * sum(widths)):  # short runs stay in the processor's cache
            end = 0
            for each, column, width in zip(self.features, values, widths, strict=True):
                self._place(each, column[part], found[part, end : (end := end + width)])
        return self._directions(found, widths) if self.distance in ANGLES else found

    def _place(self, feature: Feature, values: Floats, out: Floats) -> None:
        if self.distance == "mixed":
            out[:, 0] = (feature.warped(values) - feature.centre) / feature.unit
        elif feature.kind == "category":
            places = np.nan_to_num(values, nan=len(feature.members)).astype(np.int64)
            seen = np.flatnonzero(places >= 0)
            out[seen, places[seen]] = self.stretch(feature) / 2 ** (1 / self.power)
        else:
            warped = feature.warped(values)
            moved = warped - feature.centre
            moved[np.isnan(moved)] = feature.fill - feature.centre
            moved /= feature.unit
            np.multiply(moved, self.stretch(feature), out=out[:, 0])

    def _directions(self, points: Floats, widths: Sequence[int]) -> Floats:
        """Points of length 1. Rows without a direction share one of their own."""
        if self.distance == "correlation":
            weights = np.repeat([each.weight for each in self.features], widths)
            points = points - points[:, :1]  # so a constant row is exactly zero
            points = (points - np.average(points, 1, weights)[:, None]) * np.sqrt(weights)
        points = np.column_stack([points, ~points.any(axis=1)])
        return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True))

    def given(self, centres: Sequence[Sequence[float | str]]) -> Floats:
        """Points for rows that the user wrote in the data's own units."""
        fix = f"give each centre a value for {', '.join(each.name for each in self.features)}."
        try:
            by_feature = zip(self.features, zip(*centres, strict=True), strict=True)
            values = self.values([_typed(each, column) for each, column in by_feature])
        except (ValueError, pa.ArrowException):
            raise bad_value("centres", centres, fix) from None
        if np.isnan(values).any():
            raise bad_value("centres", centres, fix)
        return self.points(values)

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Space:
        return cls(**{**plain, "features": [Feature(**each) for each in plain["features"]]})


def _typed(feature: Feature, values: Sequence[float | str]) -> pa.Array:
    if feature.kind in ("number", "flag"):
        return pa.array([float(each) for each in values])
    texts = pa.array([str(each).removesuffix(".0") for each in values])
    return texts.cast(pa.timestamp("us")) if feature.kind == "date" else texts
