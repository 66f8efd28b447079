"""Runs the second stage of a common plan on arrays. Any other raises `NeedsSql`."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.cuboids.arrays.formulas import evaluate, is_true, is_valid
from olapkit.cuboids.reduced import Array, NeedsSql, Reduced, Vector, as_indices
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
    arrays = [rows.keys[at] for _, at in plan.headings]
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
    cells = own[0] if len(own) == 1 else _union(own)
    matched = [
        rows.values if rows is cells else _lookup(cells, each.on, rows)
        for rows, each in zip(inputs, node.inputs, strict=True)
    ]

    def vector(value: Value) -> Vector:
        if isinstance(value, Ref):
            return matched[value.input][value.column]
        if isinstance(value, KeyRef):  # plans only ask a key whether it is NULL
            return Vector(
                np.zeros(cells.length, np.int64), np.asarray(cells.keys[value.position].is_valid())
            )
        if isinstance(value, Ranked):
            return _rank(vector(value.value), is_true(vector(value.known)))
        return evaluate(value.template, [vector(each) for each in value.operands], cells.length)

    return cells._replace(values=[vector(each) for each in node.values])


def ranks(key: pa.Array, descending: bool = False) -> Array:
    """Numbers from 1 that sort as a key does, with NULL last."""
    kind = key.type
    if (
        pa.types.is_floating(kind)
        or pa.types.is_nested(kind)
        or pa.types.is_dictionary(kind)
        or pa.types.is_interval(kind)
    ):
        raise NeedsSql
    order = "descending" if descending else "ascending"
    return np.asarray(pc.rank(key, order, tiebreaker="dense")).view(np.int64)


def numbered(keys: Sequence[pa.Array], length: int) -> Array:
    """A number for each row, equal where the keys are, that sorts as they do."""
    numbers = np.zeros(length, np.int64)
    for key in keys:
        own = ranks(key)
        if numbers.max(initial=0) >= 2**31:
            numbers = np.unique(numbers, return_inverse=True)[1]
        numbers = numbers * (own.max(initial=0) + 1) + own
    return numbers


def _stacked(columns: Sequence[Sequence[pa.Array]]) -> list[pa.Array]:
    return [pa.concat_arrays(same) for same in zip(*columns, strict=True)]


def _union(inputs: Sequence[Reduced]) -> Reduced:
    keys = _stacked([each.keys for each in inputs])
    _, first = np.unique(numbered(keys, sum(each.length for each in inputs)), return_index=True)
    indices = as_indices(first)
    return Reduced([each.take(indices) for each in keys], [], len(first), True)


def _lookup(cells: Reduced, on: tuple[int, ...] | None, rows: Reduced) -> list[Vector]:
    """The values of `rows` for each cell, or NULL."""
    ours = cells.keys if on is None else [cells.keys[at] for at in on]
    numbers = numbered(_stacked([ours, rows.keys]), cells.length + rows.length)
    wanted, offered = numbers[: cells.length], numbers[cells.length :]
    if not rows.length:
        nothing = np.zeros(cells.length, bool)
        return [
            Vector(nothing.astype(each.data.dtype), nothing, each.scale) for each in rows.values
        ]
    order = offered.argsort()
    at = order[np.minimum(offered.searchsorted(wanted, sorter=order), rows.length - 1)]
    found = offered[at] == wanted
    taken = (each.take(at) for each in rows.values)
    return [each._replace(valid=is_valid(each) & found) for each in taken]


def _rank(value: Vector, known: Array) -> Vector:
    valid = known & is_valid(value)
    ranked = np.sort(value.data[valid])
    return Vector(len(ranked) + 1 - ranked.searchsorted(value.data, "right"), valid)


def _order(rows: Reduced, order: Sequence[Sort]) -> Array:
    columns = []
    for sort in order:
        if sort.is_key:
            columns.append(ranks(rows.keys[sort.position], sort.descending))
            continue
        value = rows.values[sort.position]
        valid = is_valid(value)
        columns += [~valid, value.data * valid * (-1 if sort.descending else 1)]
    return np.lexsort(columns[::-1]) if columns else np.arange(rows.length)


def _winners(winners: Winners, rows: Reduced) -> Array:
    """The positions of the winners, in the rows' own order."""
    group = numbered([rows.keys[at] for at in winners.within], rows.length)
    best = _order(rows, winners.order)
    if winners.eligible is not None:
        best = best[is_true(rows.values[winners.eligible])[best]]
    best = best[group[best].argsort(kind="stable")]
    place = np.arange(len(best)) - group[best].searchsorted(group[best])
    return np.sort(best[place < winners.count])
