"""Lengths and bearings on a sphere. A point is a unit vector, which knows no date line or pole."""

from __future__ import annotations

import math
import re
from typing import Any, TypeAlias

import numpy as np

from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.methods import bad_value

Length: TypeAlias = float | str
"""Kilometres, or a number with its unit, such as `"500 m"`."""

EARTH = 6371.0088
"""The mean radius in kilometres."""
_UNITS = {None: 1.0, "km": 1.0, "m": 0.001, "mi": 1.609344, "nmi": 1.852}
_LENGTH = re.compile(r"((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) *(km|m|mi|nmi)?")


class GreatCircle(Metric):
    """Kilometres along the ground. A search tree measures chords, which have the same order."""

    def to_tree(self, distance: float) -> float:
        return 2 * math.sin(min(distance / EARTH, math.pi) / 2) + 1e-14

    def from_tree(self, lengths: Floats) -> Floats:
        return np.asarray(2 * EARTH * np.arcsin(np.minimum(lengths / 2, 1)))


GROUND = GreatCircle("euclidean")


def kilometres(radius: Length) -> float:
    """
    >>> kilometres(5), kilometres("500 m")
    (5.0, 0.5)
    """
    match = _LENGTH.fullmatch(str(radius).strip().lower())
    if not match or not float(match[1]):
        fix = "give kilometres above 0, or a length such as 500m, 2km, 10mi or 5nmi."
        raise bad_value("radius", radius, fix)
    return float(match[1]) * _UNITS[match[2]]


def wrapped(degrees: Floats) -> Floats:
    """The same angles, from -180 up to 180."""
    return np.where((degrees < -180) | (degrees >= 180), (degrees + 180) % 360 - 180, degrees)


def vectors(lat: Floats, lon: Floats) -> Floats:
    """One place has one vector, however its longitude is written."""
    up, around = np.radians(lat), np.radians(wrapped(lon))
    ring = np.where(np.abs(lat) == 90, 0, np.cos(up))
    return np.column_stack([ring * np.cos(around), ring * np.sin(around), np.sin(up)])


def gaps(a: Floats, b: Floats) -> Floats:
    """The kilometres between points, pair by pair."""
    return GROUND.from_tree(np.sqrt(_dot(a - b, a - b)))


def bearings(origins: Floats, goals: Floats) -> Floats:
    """The degrees clockwise from north at which each great circle sets out."""
    steps = goals - origins
    east = origins[:, 0] * steps[:, 1] - origins[:, 1] * steps[:, 0]
    north = steps[:, 2] - _dot(steps, origins) * origins[:, 2]
    north = np.where(origins[:, :2].any(axis=1), north, -origins[:, 2])  # one way leaves a pole
    return np.asarray(np.degrees(np.arctan2(east, north)) % 360)


def nearest_on_arcs(points: Floats, starts: Floats, ends: Floats) -> Floats:
    """The point of each short arc that is nearest to the point it is paired with."""
    along = ends - starts
    shadows = points / np.maximum(_dot(points, starts + ends) / 2, 1e-9)[:, None]
    shares = _dot(shadows - starts, along) / np.maximum(_dot(along, along), 1e-300)
    found = starts + np.clip(shares, 0, 1)[:, None] * along
    return np.asarray(found / np.sqrt(_dot(found, found))[:, None])


def _dot(a: Floats, b: Floats) -> Any:
    return np.einsum("ij,ij->i", a, b)
