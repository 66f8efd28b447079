"""Rows as the edges of many labelled graphs, and the patterns that are frequent among them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining.arrays import MISSING, Coded, encode, encode_together
from olapkit.mining.graphs import gspan
from olapkit.mining.graphs.network import encode_ends
from olapkit.mining.methods import within
from olapkit.mining.reading import level_of, no_data, read

COLUMNS = ("graph", "source", "target", "source_label", "target_label", "edge_label")

MOST_EDGES = 100
_PAUSE = 64
"""The patterns between two looks at whether a search is hopeless."""
_FORWARD, _BACKWARD = 1, 2
_LINK = pa.struct({"source": pa.int32(), "target": pa.int32(), "label": pa.string()})


@dataclass(frozen=True)
class Collection:
    """Vertices have an `owner` and a `label`. `arcs` has columns of (near, far, kind, kind back).

    A kind is a column of `kinds`: the far vertex's label, the edge's label and its direction.
    """

    graphs: Coded
    owner: Any
    label: Any
    arcs: Any
    kinds: Any
    vertex_names: list[str | None]
    edge_names: list[str | None]
    columns: pa.Table

    def __len__(self) -> int:
        return len(self.graphs.members)

    def frequent(self, least: int, max_edges: int | None, most: int) -> list[gspan.Pattern]:
        """The patterns in `least` graphs or more, in the order of their codes."""
        within("max_edges", max_edges, 1)
        within("max_patterns", most, 1, 10**9)
        near, _, kind, back = self.arcs
        # An edge whose three labels are rare together is in no frequent pattern.
        _, triple = np.unique(kind * self.kinds.shape[1] + back, return_inverse=True)
        seen = np.unique(triple * len(self) + self.owner[near]) // len(self)
        near, far, kind, back = self.arcs[:, np.bincount(seen)[triple] >= least]
        used = np.unique(kind)
        starts = np.searchsorted(near, np.arange(len(self.owner) + 1))
        parts = (starts, far, np.searchsorted(used, kind), np.searchsorted(used, back))
        arcs = gspan.Arcs(*(each.astype(np.int32) for each in parts))
        search = gspan.search(
            arcs, self.label, self.owner, self.kinds[0, used], least, max_edges or len(near)
        )
        found: list[gspan.Pattern] = []
        for each in search:
            # Large patterns are slow to find, so the search does not wait to count them all.
            if len(found) == most or (len(found) % _PAUSE == 0 and each.fewest_parts() > most):
                cause = f"More than {most:,} subgraphs are frequent."
                fix = "raise 'min_support' or 'max_patterns', or set 'max_edges'."
                raise OlapError("too-many-patterns", cause, fix, Place("min_support"))
            if max_edges is None and len(each.code) > MOST_EDGES:
                cause = f"A frequent subgraph has more than {MOST_EDGES} edges."
                fix = "raise 'min_support', or set 'max_edges'."
                raise OlapError("too-large", cause, fix, Place("max_edges"))
            found.append(each)
        return [
            each._replace(code=np.c_[each.code[:, :2], used[each.code[:, 2]]]) for each in found
        ]

    def describe(self, patterns: Sequence[gspan.Pattern]) -> dict[str, pa.Array]:
        """Each pattern as text, its size, its vertices' `labels` and its `links`."""
        texts, vertices, edges, kinds = [], [], [], self.kinds.T.tolist()
        for root, code, _ in patterns:
            labels, links, text = [self.vertex_names[root]], [], ""
            reached = None
            for near, far, kind in code.tolist():
                far_label, edge, way = kinds[kind]
                if near != reached:
                    text += f", ({near})" if text else f"({near}:{labels[0] or ''})"
                name, reached = self.edge_names[edge], far
                line = "-" if name is None else f"-[{name}]-"
                text += "<" * (way == _BACKWARD) + line + ">" * (way == _FORWARD)
                if far == len(labels):
                    labels.append(self.vertex_names[far_label])
                    text += f"({far}:{labels[far] or ''})"
                else:
                    text += f"({far})"
                links.append((far, near, name) if way == _BACKWARD else (near, far, name))
            texts.append(text)
            vertices.append(labels)
            edges.append(links)
        return {
            "vertices": pa.array(map(len, vertices), pa.int64()),
            "edges": pa.array(map(len, edges), pa.int64()),
            "pattern": pa.array(texts, pa.string()),
            "labels": pa.array(vertices, pa.list_(pa.string())),
            "links": pa.array(edges, pa.list_(_LINK)),
        }


def read_collection(q: Query, names: dict[str, Any], *, directed: bool) -> Collection:
    """`names` says what to read as the `COLUMNS`, and as any more. A label may go unnamed."""
    for each in COLUMNS[3:]:
        names = names | {each: names[each] or (each if level_of(q, each) else None)}
    if (names["source_label"] is None) != (names["target_label"] is None):
        cause = "Only one end of the edges has a label."
        raise OlapError("missing-parameter", cause, "name both 'source_label' and 'target_label'.")
    rows = read(q, {key: name for key, name in names.items() if name}, ordered=False)
    rows = rows.filter(rows["graph"].is_null(nan_is_null=True).to_numpy() == 0)
    if not len(rows):
        raise no_data("The query has no graphs.")
    graphs, ends = encode(rows["graph"]), encode_ends(q, rows, names["source"], names["target"])
    labels = ends
    if names["source_label"]:
        labels = encode_together(rows["source_label"], rows["target_label"])
    edges = encode(rows["edge_label"] if names["edge_label"] else pa.nulls(len(rows), pa.string()))
    is_edge = (ends.codes.reshape(2, -1) != MISSING).all(axis=0)
    keys = graphs.codes.astype(np.int64) * len(ends.members) + ends.codes.reshape(2, -1)
    keys, vertex = np.unique(keys[:, is_edge].ravel(), return_inverse=True)
    owner, own_name = np.divmod(keys, len(ends.members) or 1)
    label, clash = one_each(vertex, labels.codes[np.tile(is_edge, 2)], len(keys))
    if clash is not None:
        where = f"'{ends.members[own_name[clash]]}' of graph '{graphs.members[owner[clash]]}'"
        fix = "give it one label, or name columns that tell the vertices apart."
        raise OlapError("bad-graph", f"The vertex {where} has two labels.", fix)
    u, v = vertex.reshape(2, -1)
    way = np.where(directed & (u != v), [[_FORWARD], [_BACKWARD]], 0)
    sizes = (len(labels.members) + 1, len(edges.members) + 1, 3)
    kind = np.ravel_multi_index((label[np.array([v, u])] + 1, edges.codes[is_edge] + 1, way), sizes)
    kinds, kind = np.unique(kind, return_inverse=True)
    arcs = np.array([np.r_[u, v], np.r_[v, u], kind.ravel(), kind[::-1].ravel()])
    arcs = arcs[:, np.lexsort(arcs[2::-1])]
    arcs = arcs[:, np.diff(arcs, prepend=-1).any(axis=0)]  # a repeated edge counts once
    vertices, lines = ([None, *e.members.cast(pa.string()).to_pylist()] for e in (labels, edges))
    parts = (owner.astype(np.int32), label + 1, arcs, np.array(np.unravel_index(kinds, sizes)))
    return Collection(graphs, *parts, vertices, lines, rows)


def one_each(groups: Any, codes: Any, size: int) -> tuple[Any, int | None]:
    """The code that each group's rows share, gaps aside, and a group that has two."""
    found = np.full(size, MISSING, np.int32)
    np.maximum.at(found, groups, codes)
    clashes = groups[(codes != MISSING) & (codes != found[groups])]
    return found, int(clashes.min()) if len(clashes) else None
