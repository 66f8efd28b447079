"""Ratings as the signed ties of a network."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError, Place, counted
from olapkit.mining.arrays import Codes, Floats, encode, floats
from olapkit.mining.graphs.network import Network, read_network, wedges
from olapkit.mining.reading import no_data

Opposite: TypeAlias = Literal["keep", "negative", "sum", "drop"]

SIDES = ((True, 1), (True, -1), (False, 1), (False, -1))
"""How an end of a tie can be tied to a third node: whether it rates the node, and the sign."""

_WORDS = {"+": 1.0, "-": -1.0, "positive": 1.0, "negative": -1.0}
_TREATMENT = {
    "keep": "Each has both ties",
    "negative": "Each has a negative tie",
    "sum": "Each has the sign of its sum, or no tie at 0",
    "drop": "They have no tie",
}


@dataclass(frozen=True)
class Ties:
    """Distinct ties from `u` to `v`, each with a `sign` of 1 or -1, or 0 if it is unknown."""

    network: Network
    u: Codes
    v: Codes
    sign: Codes

    def __len__(self) -> int:
        return len(self.sign)

    def __str__(self) -> str:
        return f"{counted(len(self), 'tie')}, {np.sum(self.sign < 0):,} of them negative"

    def rows(self, chosen: Any) -> pa.Table:
        nodes = self.network.nodes
        ends = {"source": nodes.take(self.u[chosen]), "target": nodes.take(self.v[chosen])}
        return pa.table(ends | {"sign": self.sign[chosen]})

    def triads(self, known: Any = slice(None)) -> Codes:
        """For each tie, its triangles with two `known` ties, by the `SIDES` of `u` and of `v`."""
        entries, count, (tie, left, right) = self._wedges
        has, side = np.zeros((4, count), bool), (self.sign[known] < 0).astype(np.int64)
        has[side, entries[0][known]] = has[side + 2, entries[1][known]] = True
        lefts, rights = has[:, left], has[:, right]
        counts = [np.bincount(tie[a & b], minlength=len(self)) for a in lefts for b in rights]
        return np.array(counts).T

    @cached_property
    def _wedges(self) -> tuple[Codes, int, tuple[Codes, Codes, Codes]]:
        matrix = self.network.matrix(self.u, self.v, np.ones(len(self)), directed=False)
        matrix.sum_duplicates()
        both = self.network.pairs(np.r_[self.u, self.v], np.r_[self.v, self.u], directed=True)
        entries = np.unique(both, return_inverse=True)[1].reshape(2, -1)
        return entries, matrix.nnz, wedges(matrix, self.u, self.v)


def read_ties(
    q: Query, source: str, target: str, sign: str, opposite: Opposite, *, directed: bool
) -> Ties:
    """Ratings that are 0, missing or of oneself are left out."""
    network = read_network(q, source, target, sign=sign)
    ratings = _ratings(network.columns["sign"], sign)
    counts = (np.abs(ratings) > 0) & (network.u != network.v)
    if not counts.all():
        note = f"Ratings left out for being 0, missing or of oneself: {np.sum(~counts):,}."
        network.notes.append(note)
    if (ratings == 0).any() and not (ratings < 0).any():
        network.notes.append(f"No rating is negative. If 0 is, give the sign as '{sign} > 0'.")
    ratings, pairs = ratings[counts], network.pairs(network.u, network.v, directed=directed)
    pairs, pair = np.unique(pairs[counts], return_inverse=True)
    likes, dislikes = (np.bincount(pair, each) > 0 for each in (ratings > 0, ratings < 0))
    if (torn := likes & dislikes).any():
        note = f"Pairs with ratings of both signs: {torn.sum():,}. {_TREATMENT[opposite]}."
        network.notes.append(note)
    if opposite == "sum":
        net = np.bincount(pair, ratings) / np.bincount(pair, np.abs(ratings))
        likes, dislikes = net > 1e-12, net < -1e-12
    elif opposite != "keep":
        likes, dislikes = likes & ~torn, dislikes & (~torn | (opposite == "negative"))
    at, is_negative = np.nonzero(np.column_stack([likes, dislikes]))
    if not len(at):
        raise no_data("No two nodes have a positive or negative tie.")
    u, v = np.divmod(pairs[at], len(network.nodes))
    return Ties(network, u, v, 1 - 2 * is_negative)


def unrated(ties: Ties) -> Ties:
    """The ties, and after them the pairs that have a row but no rating."""
    network = ties.network
    asked = network.columns["sign"].is_null(nan_is_null=True).to_numpy() & (network.u != network.v)
    pairs = network.pairs(network.u[asked], network.v[asked], directed=True)
    pairs = np.setdiff1d(pairs, network.pairs(ties.u, ties.v, directed=True))
    u, v = np.divmod(pairs, len(network.nodes))
    return Ties(network, np.r_[ties.u, u], np.r_[ties.v, v], np.r_[ties.sign, np.zeros_like(u)])


def _ratings(column: pa.ChunkedArray, name: str) -> Floats:
    """Numbers, truth values, or the `_WORDS` in any letter case."""
    if pa.types.is_string(column.type):
        coded = encode(pc.utf8_lower(column))
        words = coded.members.to_pylist()
        if strange := [each for each in words if each not in _WORDS]:
            cause = f"'{name}' holds {strange[0]!r:.40}, which is not a sign."
            fix = "give numbers, + and -, or a condition such as \"friend = (kind = 'ally')\"."
            raise OlapError("not-a-number", cause, fix, Place("sign"))
        return np.array([*(_WORDS[each] for each in words), np.nan])[coded.codes]
    return floats(column, name) - (0.5 if pa.types.is_boolean(column.type) else 0)
