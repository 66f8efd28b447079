"""Runs the second stage of a common plan on arrays. Any other raises `NeedsSql`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate

import numpy as np
import pyarrow as pa

from olapkit.cuboids.arrays.formulas import compiled, is_true, is_valid, operand
from olapkit.cuboids.labels import Array, Key, NeedsSql, distinct
from olapkit.cuboids.reduced import Reduced, Vector
from olapkit.planning.plan import Cells, KeyRef, Node, Plan, Ranked, Ref, Scan, Sort, Value, Winners

Reducer = Callable[[Scan], Reduced]


def is_common(plan: Plan) -> bool:
    """Whether a plan has one grouping set, and picks its top from its own cells."""
    layer = plan.layers[0]
    winners = layer.winners
    own_top = winners is None or (winners.cells is layer.cells and winners.among is None)
    return len(plan.layers) == 1 and not plan.has_grouping and own_top


def finish(plan: Plan, reduce: Reducer) -> pa.Table:
    layer = plan.layers[0]
    rows = _node(layer.cells, reduce)
    in_order = rows.is_sorted and all(
        s.is_key and s.position == at and not s.descending for at, s in enumerate(plan.order)
    )
    if layer.winners:
        rows = rows.take(_winners(layer.winners, rows))
    elif layer.shown is not None:
        rows = rows.take(np.flatnonzero(is_true(rows.values[layer.shown])))
    if not in_order:
        rows = rows.take(_order(rows, plan.order)[: plan.limit])
    arrays = [rows.keys[at].to_arrow() for _, at in plan.headings]
    arrays += [
        value.to_arrow(each.type) for value, each in zip(rows.values, plan.measures, strict=False)
    ]
    names = [*(name for name, _ in plan.headings), *(each.name for each in plan.measures)]
    table = pa.Table.from_arrays(arrays, names)
    return table if plan.limit is None else table.slice(0, plan.limit)


def _node(node: Node, reduce: Reducer) -> Reduced:
    if isinstance(node, Scan):
        return reduce(node)
    if not isinstance(node, Cells):
        raise NeedsSql
    inputs = [_node(each.node, reduce) for each in node.inputs]
    own = [rows for rows, each in zip(inputs, node.inputs, strict=True) if each.on is None]
    cells, aligned = (own[0], [own[0].values]) if len(own) == 1 else _union(own)
    in_turn = iter(aligned)
    matched = [
        next(in_turn) if each.on is None else _lookup(cells, each.on, rows)
        for rows, each in zip(inputs, node.inputs, strict=True)
    ]

    def vector(value: Value) -> Vector:
        if isinstance(value, Ref):
            return matched[value.input][value.column]
        if isinstance(value, KeyRef):  # plans only ask a key whether it is NULL
            return Vector(np.zeros(cells.length, np.int64), cells.keys[value.position].is_known())
        if isinstance(value, Ranked):
            return _rank(vector(value.value), is_true(vector(value.known)))
        formula = compiled(value.template, [operand(at) for at in range(len(value.operands))])
        return formula([vector(each) for each in value.operands], cells.length)

    return cells._replace(values=[vector(each) for each in node.values])


def _numbered(
    columns: Sequence[Sequence[Key]], lengths: Sequence[int]
) -> tuple[list[Key], list[Array], Array]:
    """Several inputs' keys stacked, each input's numbers among their combinations, and examples."""
    keys = [Key.stacked(same) for same in zip(*columns, strict=True)]
    numbers, examples = distinct(keys, sum(lengths))
    return keys, np.split(numbers, list(accumulate(lengths[:-1]))), examples


def _union(inputs: Sequence[Reduced]) -> tuple[Reduced, list[list[Vector]]]:
    """The cells that any input has, and each input's values for them."""
    keys, numbers, examples = _numbered(
        [each.keys for each in inputs], [each.length for each in inputs]
    )
    cells = Reduced([each.take(examples) for each in keys], [], len(examples), True)
    pairs = zip(inputs, numbers, strict=True)
    return cells, [_placed(rows.values, places, cells.length) for rows, places in pairs]


def _lookup(cells: Reduced, on: tuple[int, ...], rows: Reduced) -> list[Vector]:
    """The values of `rows` for each cell, or NULL."""
    ours = [cells.keys[at] for at in on]
    _, (wanted, offered), examples = _numbered([ours, rows.keys], [cells.length, rows.length])
    return [each.take(wanted) for each in _placed(rows.values, offered, len(examples))]


def _placed(values: Sequence[Vector], places: Array, length: int) -> list[Vector]:
    """Values moved to their places among `length` rows, with NULL in the others."""
    placed = []
    for value in values:
        data, valid = np.zeros(length, value.data.dtype), np.zeros(length, bool)
        data[places], valid[places] = value.data, is_valid(value)
        placed.append(Vector(data, valid, value.scale))
    return placed


def _rank(value: Vector, known: Array) -> Vector:
    valid = known & is_valid(value)
    ranked = np.sort(value.data[valid])
    return Vector(len(ranked) + 1 - ranked.searchsorted(value.data, "right"), valid)


def _order(rows: Reduced, order: Sequence[Sort]) -> Array:
    columns = []
    for sort in order:
        if sort.is_key:
            key = rows.keys[sort.position]
            columns += [~key.is_known(), -key.ranks()] if sort.descending else [key.ranks()]
            continue
        value = rows.values[sort.position]
        valid = is_valid(value)
        columns += [~valid, value.data * valid * (-1 if sort.descending else 1)]
    return np.lexsort(columns[::-1]) if columns else np.arange(rows.length)


def _winners(winners: Winners, rows: Reduced) -> Array:
    """The positions of the winners, in the rows' own order."""
    group, _ = distinct([rows.keys[at] for at in winners.within], rows.length)
    best = _order(rows, winners.order)
    if winners.eligible is not None:
        best = best[is_true(rows.values[winners.eligible])[best]]
    best = best[group[best].argsort(kind="stable")]
    place = np.arange(len(best)) - group[best].searchsorted(group[best])
    return np.sort(best[place < winners.count])
