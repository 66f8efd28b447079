"""The algorithms, their settings, and what each can be given."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from olapkit.errors import OlapError, Place
from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.distances import ANGLES, Distance
from olapkit.mining.methods import bad_value, within

Algorithm: TypeAlias = Literal[
    "kmeans",
    "minibatch-kmeans",
    "sql-kmeans",
    "kmedoids",
    "clara",
    "agglomerative",
    "divisive",
    "dbscan",
    "sting",
    "gaussian-mixture",
]
Start: TypeAlias = Literal["kmeans++", "random", "farthest-first"]
Linkage: TypeAlias = Literal["ward", "single", "complete", "average"]
Covariance: TypeAlias = Literal["full", "tied", "diagonal", "spherical"]

MEANS = ("kmeans", "minibatch-kmeans", "sql-kmeans")
MEDOIDS = ("kmedoids", "clara")
TREES = ("agglomerative", "divisive")
DENSITIES = ("dbscan", "sting")
MIXTURE = "gaussian-mixture"
MOST_ROWS = {"kmedoids": 6_000, "divisive": 6_000, "agglomerative": 15_000}

_USED_BY = {
    "k": (*MEANS, *MEDOIDS, *TREES, MIXTURE),
    "start": (*MEANS, *MEDOIDS, MIXTURE),
    "centres": (*MEANS, *MEDOIDS, MIXTURE),
    "restarts": (*MEANS, *MEDOIDS, MIXTURE),
    "iterations": (*MEANS, *MEDOIDS, MIXTURE),
    "sample": ("minibatch-kmeans", "clara"),
    "linkage": ("agglomerative",),
    "height": TREES,
    "radius": ("dbscan",),
    "min_points": DENSITIES,
    "depth": ("sting",),
    "covariance": (MIXTURE,),
}


@dataclass(frozen=True)
class Settings:
    """None leaves a setting to the algorithm. `centres` are points."""

    algorithm: Algorithm
    seed: int
    max_k: int
    k: int | None = None
    start: Start | None = None
    centres: Floats | None = None
    restarts: int | None = None
    iterations: int | None = None
    sample: int | None = None
    linkage: Linkage | None = None
    height: float | None = None
    radius: float | None = None
    min_points: int | None = None
    depth: int | None = None
    covariance: Covariance | None = None


def check(algorithm: Algorithm, given: Mapping[str, Any]) -> None:
    """Refuse settings that are out of range, or that the algorithm would ignore."""
    for name, value in given.items():
        if value is not None and algorithm not in _USED_BY[name]:
            fix = f"leave it out, or choose the algorithm {' or '.join(_USED_BY[name])}."
            raise OlapError("bad-value", f"{algorithm} takes no '{name}'.", fix, Place(name))
    for name in ("k", "restarts", "iterations", "sample", "min_points"):
        within(name, given[name], 1, 10**9)
    within("depth", given["depth"], 1, 20)
    within("height", given["height"], 0)
    within("radius", given["radius"], 0)
    if given["k"] and given["height"] is not None:
        raise bad_value("height", given["height"], "cut the tree by 'k' or by 'height', not both.")
    if given["k"] and len(given["centres"] or ()) > given["k"]:
        raise bad_value("k", given["k"], "give at least the number of 'centres'.")


def choose_distance(settings: Settings, asked: Distance | None, has_categories: bool) -> Distance:
    """By default Euclidean, or mixed where there are categories and the algorithm can use it."""
    name = "Ward's linkage" if settings.linkage == "ward" else settings.algorithm
    if name not in (*MEDOIDS, *TREES, "dbscan"):
        allowed = ("euclidean", *(ANGLES if name in MEANS else ()))
        if asked and asked not in allowed:
            cause = f"{name} works with means, which do not suit the {asked} distance."
            fix = f"use {' or '.join(allowed)}; or kmedoids, clara, dbscan or another linkage."
            raise OlapError("bad-value", cause, fix, Place("distance"))
        return asked or "euclidean"
    return asked or ("mixed" if has_categories and settings.radius is None else "euclidean")


def refuse_pairs(what: str, rows: int, most: int | None) -> None:
    if most and rows > most:
        cause = f"{what} compares every pair of rows, and {rows:,} rows are more than its {most:,}."
        fix = "use clara (any distance) or kmeans, which scale; or fit a slice and assign the rest."
        raise OlapError("too-large", cause, fix, Place("algorithm"))
