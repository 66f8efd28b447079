"""gSpan (Yan and Han, 2002): grows each connected subgraph once, along its least DFS code.

A pattern starts as one vertex, and an arc's *kind* ranks the label of its far vertex, its own label
and its direction. So loops, parallel edges and directed edges need no cases of their own. The cost
grows with the patterns' embeddings, all of which are kept.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from olapkit.errors import OlapError, Place
from olapkit.mining.arrays import Ints
from olapkit.mining.compiled import compiled

MOST_CELLS = 100_000_000
"""The most numbers that the search holds for one pattern's embeddings, or their extensions."""


class Arcs(NamedTuple):
    """Each edge from both ends, by vertex. `back` is the kind of an arc from its other end."""

    starts: Ints
    far: Ints
    kind: Ints
    back: Ints


class Pattern(NamedTuple):
    """The first vertex's label, rows of (from, to, kind, kind back), and the graphs it is in."""

    root: int
    code: Ints
    graphs: Ints

    def fewest_parts(self) -> int:
        """A lower bound on its unlike connected subgraphs, which are all as frequent as it is.

        It stays connected without any of its leaves and edges back, and what is left differs if
        the labels of the edges that went do.
        """
        edges = self.code.tolist()
        degrees = Counter(end for near, far, *_ in edges for end in (near, far))
        spare = Counter(
            frozenset(kinds)
            for near, far, *kinds in edges
            if far <= near or 1 in (degrees[near], degrees[far])
        )
        return math.prod(count + 1 for count in spare.values()) - 1


def search(
    arcs: Arcs, labels: Ints, owners: Ints, far_labels: Ints, least: int, max_edges: int
) -> Iterator[Pattern]:
    """The patterns in `least` graphs or more. Vertices are in the order of their `owners`."""
    for root in np.unique(far_labels).tolist():
        # The least code starts at the least label, so no lesser label may join it.
        kinds = np.searchsorted(far_labels, [root, root + 1, far_labels[-1] + 1])
        first = np.flatnonzero(labels == root).astype(np.int32)[:, None]
        stack: list[tuple[Ints, Ints, Any]] = [(np.zeros((0, 4), np.int32), first, None)]
        while stack:
            code, embeddings, steps = stack.pop()
            if steps is not None:
                if len(steps) * (embeddings.shape[1] + 1) > MOST_CELLS:
                    raise _too_many()
                embeddings = _grown(embeddings, steps, arcs.far, code[-1, 1])
                yield Pattern(root, code, _graphs(embeddings, owners))
            if len(code) < max_edges:
                fits, edges, bounds, steps = _children(arcs, owners, code, embeddings, kinds, least)
                if not fits:
                    raise _too_many()
                for at in reversed(range(len(edges))):
                    child = np.concatenate((code, edges[at : at + 1]))
                    stack.append((child, embeddings, steps[bounds[at] : bounds[at + 1]]))


def _too_many() -> OlapError:
    cause = "A pattern lies in the graphs in too many ways to list, as happens with few labels."
    fix = "set 'max_edges' lower, raise 'min_support', or use finer labels."
    return OlapError("too-large", cause, fix, Place("max_edges"))


@compiled
def _children(
    arcs: Arcs, owners: Ints, code: Ints, embeddings: Ints, kinds: Any, least: int
) -> tuple[bool, Ints, Any, Ints]:
    """The edges that give frequent least codes, and between `bounds` the steps of each."""
    size, width = embeddings.shape[1], kinds[2]
    fits, found = _extensions(arcs, code, embeddings, kinds)
    tally = np.zeros((2 * size * width, 4), np.int32)  # steps, graphs, last graph, an arc
    for key, row, arc in found:
        graph = owners[embeddings[row, 0]] + 1
        tally[key, 0] += 1
        if tally[key, 2] != graph:
            tally[key, 1] += 1
            tally[key, 2], tally[key, 3] = graph, arc
    frequent = np.flatnonzero(tally[:, 1] >= least)
    edges, bounds = np.empty((len(frequent), 4), np.int32), np.zeros(len(frequent) + 1, np.int64)
    cursor, count = np.full(len(tally), -1), 0
    child = np.empty((len(code) + 1, 4), np.int32)
    for at in range(len(code)):
        for part in range(4):
            child[at, part] = code[at, part]
    for key in frequent:
        slot = key // width
        child[-1, 0] = size - 1 if slot < size else 2 * size - 1 - slot
        child[-1, 1], child[-1, 2] = min(slot, size), key % width
        child[-1, 3] = arcs.back[tally[key, 3]]
        if _is_least(child, kinds):
            for part in range(4):
                edges[count, part] = child[-1, part]
            cursor[key], bounds[count + 1] = bounds[count], bounds[count] + tally[key, 0]
            count += 1
    steps = np.empty((bounds[count], 2), np.int32)
    for key, row, arc in found:
        if cursor[key] >= 0:
            steps[cursor[key], 0], steps[cursor[key], 1] = row, arc
            cursor[key] += 1
    return fits, edges[:count], bounds, steps


@compiled
def _extensions(arcs: Arcs, code: Ints, embeddings: Ints, kinds: Any) -> tuple[bool, Ints]:
    """Each rightmost extension as (key, embedding, arc), unless there are too many to hold."""
    size, last = embeddings.shape[1], embeddings.shape[1] - 1
    on_path, tip = np.zeros(size, np.bool_), last
    on_path[last] = True
    for at in range(len(code) - 1, -1, -1):
        if code[at, 1] == tip and code[at, 0] < tip:
            tip = code[at, 0]
            on_path[tip] = True
    path, room = np.flatnonzero(on_path), 0
    for row in range(len(embeddings)):
        for near in path:
            room += arcs.starts[embeddings[row, near] + 1] - arcs.starts[embeddings[row, near]]
    if 3 * room > MOST_CELLS:
        return False, np.empty((0, 3), np.int32)
    found, count = np.empty((room, 3), np.int32), 0
    starts, fars, arc_kinds, floor, width = arcs.starts, arcs.far, arcs.kind, kinds[0], kinds[2]
    for row in range(len(embeddings)):
        for near in path:
            vertex = embeddings[row, near]
            for arc in range(starts[vertex], starts[vertex + 1]):
                kind, far = arc_kinds[arc], last
                if kind < floor:
                    continue
                while far >= 0 and embeddings[row, far] != fars[arc]:
                    far -= 1
                if far < 0:
                    far = size
                elif near != last or not on_path[far] or _has(code, near, far, kind):
                    continue
                found[count, 0] = _slot(near, far, size) * width + kind
                found[count, 1], found[count, 2] = row, arc
                count += 1
    return True, found[:count]


@compiled
def _slot(near: Any, far: int, size: int) -> int:
    """The order of DFS codes: edges back, earliest first; then edges onward, deepest first."""
    return far if far < size else int(2 * size - 1 - near)


@compiled
def _has(code: Ints, near: Any, far: int, kind: int) -> bool:
    """Whether the last vertex has this edge already. Its edges end the code."""
    at = len(code) - 1
    while at >= 0 and code[at, 0] == near:
        if code[at, 1] == far and code[at, 2] == kind:
            return True
        at -= 1
    return bool(at >= 0 and code[at, 0] == far and code[at, 3] == kind)


@compiled
def _is_least(code: Ints, kinds: Any) -> bool:
    """Search the pattern for itself: no step may have a lesser extension than the code's."""
    size = code[:, 1].max() + 1
    starts, is_root = np.zeros(size + 1, np.int32), np.zeros(size, np.bool_)
    far, kind, count = np.empty(2 * len(code), np.int32), np.empty(2 * len(code), np.int32), 0
    for vertex in range(size):
        for at in range(len(code)):
            for end in range(2):
                if code[at, end] == vertex and not (end and code[at, 0] == vertex):
                    far[count], kind[count] = code[at, 1 - end], code[at, 2 + end]
                    is_root[vertex] = code[at, 3 - end] < kinds[1]
                    count += 1
        starts[vertex + 1] = count
    arcs = Arcs(starts, far, kind, kind)
    embeddings = np.flatnonzero(is_root).astype(np.int32).reshape(-1, 1)
    for at in range(len(code)):
        own = _slot(code[at, 0], code[at, 1], embeddings.shape[1]) * kinds[2] + code[at, 2]
        found = _extensions(arcs, code[:at], embeddings, kinds)[1]
        steps, count = np.empty((len(found), 2), np.int32), 0
        for key, row, arc in found:
            if key < own:
                return False
            if key == own:
                steps[count, 0], steps[count, 1] = row, arc
                count += 1
        embeddings = _grown(embeddings, steps[:count], far, code[at, 1])
    return True


@compiled
def _grown(embeddings: Ints, steps: Ints, far: Ints, to: int) -> Ints:
    """The embeddings after steps of (embedding, arc), which reach the pattern's vertex `to`."""
    size = embeddings.shape[1]
    grown = np.empty((len(steps), max(size, to + 1)), np.int32)
    for at in range(len(steps)):
        for vertex in range(size):
            grown[at, vertex] = embeddings[steps[at, 0], vertex]
        grown[at, to] = far[steps[at, 1]]
    return grown


@compiled
def _graphs(embeddings: Ints, owners: Ints) -> Ints:
    found, count = np.empty(len(embeddings), np.int32), 0
    for row in range(len(embeddings)):
        graph = owners[embeddings[row, 0]]
        if count == 0 or found[count - 1] != graph:
            found[count] = graph
            count += 1
    return found[:count].copy()
