"""Rows as the links of one network."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError, Place, require
from olapkit.mining.arrays import Coded, Codes, Floats, encode_together, floats
from olapkit.mining.reading import level_of, no_data, origin, read

MOST_WEDGES = 50_000_000
_BLOCK = 2_000_000


@dataclass(frozen=True)
class Network:
    """Links from `u` to `v`, which are positions in `nodes`, and their further `columns`."""

    nodes: pa.Array
    u: Codes
    v: Codes
    columns: pa.Table
    notes: list[str]

    def weights(self, name: str | None) -> Floats:
        """The column `weight`, with 0 for a missing value, or else 1 for each link."""
        if name is None:
            return np.ones(len(self.u))
        found = floats(self.columns["weight"], name)
        if (gaps := np.isnan(found)).any():
            self.notes.append(f"Rows without a weight, which count for nothing: {gaps.sum():,}.")
            found = np.where(gaps, 0, found)
        if not (np.isfinite(found) & (found >= 0)).all():
            cause = f"'{name}' has negative or infinite values, and a weight cannot."
            raise OlapError("bad-value", cause, "filter them out with 'where'.", Place("weight"))
        return found

    def matrix(self, u: Codes, v: Codes, values: Any, *, directed: bool) -> Any:
        """A sparse matrix over the nodes, in which repeated links add up."""
        if not directed:
            back = u != v
            u, v, values = np.append(u, v[back]), np.append(v, u[back]), np.r_[values, values[back]]
        return scipy("sparse").csr_array((values, (u, v)), shape=(len(self.nodes),) * 2)

    def pairs(self, u: Codes, v: Codes, *, directed: bool = False) -> Codes:
        """One number for each pair, which `divmod` by the number of nodes takes apart."""
        first, second = (u, v) if directed else (np.minimum(u, v), np.maximum(u, v))
        return first * len(self.nodes) + second

    def summary(self, *lines: str) -> str:
        return "\n".join([*lines, *self.notes])


def read_network(q: Query, source: str, target: str, **more: str | None) -> Network:
    """Read links and the further columns that are named. Rows without an end are left out."""
    named = {key: name for key, name in more.items() if name is not None}
    rows = read(q, {"source": source, "target": target, **named}, ordered=False)
    coded = encode_ends(q, rows, source, target)
    u, v = np.split(coded.codes.astype(np.int64), 2)
    known = (u >= 0) & (v >= 0)
    if not known.any():
        raise no_data("The query has no links.")
    if known.all():
        return Network(coded.members, u, v, rows, [])
    notes = [f"Rows left out for lack of a source or target: {np.sum(~known):,}."]
    used, codes = np.unique(np.r_[u[known], v[known]], return_inverse=True)
    u, v = np.split(codes, 2)
    return Network(coded.members.take(used), u, v, rows.filter(known), notes)


def encode_ends(q: Query, rows: pa.Table, source: str, target: str) -> Coded:
    """Code the columns `source` and `target` of rows, which were read under these names."""
    ends = [rows["source"], rows["target"]]
    first, second = (origin(q, name).dimension for name in (source, target))
    if first and second and first.sources and second.sources and first.sources != second.sources:
        # Customer 5 is not product 5.
        ends = [
            pc.binary_join_element_wise(each.name, end.cast(pa.string()), " ")
            for each, end in zip((first, second), ends, strict=True)
        ]
    elif first and second and first.name == second.name:
        ends = _named_alike(q, (source, target), ends)
    return encode_together(*ends)


def _named_alike(q: Query, names: tuple[str, str], ends: list[Any]) -> list[Any]:
    """Give a member one name in both roles of a dimension.

    Each role tells apart only the namesakes that it has facts of, so `Portland` as an origin and
    as a destination may be two cities, and one city may be `Portland` and `Portland (OR)`.
    """
    a, b = (level_of(q, name) for name in names)
    if not (a and b and a.declared == b.declared and (len(a.path) > 1 or a.key is not None)):
        return ends
    paths: list[dict[Any, tuple[str, ...]]] = []
    for level in (a, b):
        members = q.warehouse.cube(q.request.cube).by(level.name).measures(n="count(*)")
        parts = [name for each in reversed(members.shape.levels) for name in each.names]
        texts = (each.cast(pa.string()) for each in members.to_arrow().select(parts).columns)
        found = zip(*(each.fill_null("unknown").to_pylist() for each in texts), strict=True)
        paths.append(dict(zip(read(members, [level.name])[0].to_pylist(), found, strict=True)))
        paths[-1].pop(None, None)
    uses = Counter(label for label, *_ in {*paths[0].values(), *paths[1].values()})
    if len(uses) == uses.total():
        return ends
    renamed = []
    for end, own in zip(ends, paths, strict=True):
        new = [f"{n} ({', '.join(path)})" if uses[n] > 1 else n for n, *path in own.values()]
        at = pc.index_in(end, pa.array(list(own), end.type))
        renamed.append(pa.chunked_array([new], pa.string()).take(at))
    return renamed


def wedges(matrix: Any, u: Codes, v: Codes) -> tuple[Codes, Codes, Codes]:
    """For each neighbour w that a pair shares: the pair, and the entries (u, w) and (v, w).

    The matrix is symmetric and sorted. Each pair costs the smaller of its two degrees.
    """
    size, starts = matrix.shape[0], matrix.indptr.astype(np.int64)
    degrees = np.diff(starts)
    entries = np.append(np.repeat(np.arange(size), degrees) * size + matrix.indices, size * size)
    swapped = degrees[u] > degrees[v]
    few, many = np.where(swapped, v, u), np.where(swapped, u, v)
    order = np.argsort(many, kind="stable")  # searches in one row find it in the cache
    found, total = [], 0
    for block in blocks(degrees[few[order]]):
        pair = np.repeat(order[block], counts := degrees[few[order[block]]])
        near = (
            starts[few[pair]] + np.arange(len(pair)) - np.repeat(counts.cumsum() - counts, counts)
        )
        wanted = many[pair] * size + matrix.indices[near]
        far = np.searchsorted(entries, wanted)
        hit = entries[far] == wanted
        pair, near, far = pair[hit], near[hit], far[hit]
        found.append((pair, np.where(swapped[pair], far, near), np.where(swapped[pair], near, far)))
        if (total := total + len(pair)) > MOST_WEDGES:
            cause = f"The pairs share more than {MOST_WEDGES:,} neighbours, which is the limit."
            raise OlapError("too-large", cause, "take a slice of the network.")
    pair, left, right = map(np.concatenate, zip(*found, strict=True))
    return pair, left, right


def blocks(costs: Any) -> list[Codes]:
    """Cut positions into runs whose work fits in memory."""
    cuts = np.flatnonzero(np.diff(np.cumsum(costs) // _BLOCK)) + 1
    return np.split(np.arange(len(costs)), cuts)


def scipy(module: str) -> Any:
    return require(f"scipy.{module}", "mining")
