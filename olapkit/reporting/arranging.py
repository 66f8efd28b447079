"""Put the rows of a SQL result in the order and form that a pivot table is drawn from."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import pyarrow as pa

from olapkit.errors import OlapError
from olapkit.output.grid import Cell, Position, read_cells, show
from olapkit.output.ordering import merge_orders, natural_key
from olapkit.output.shape import COLUMN, GROUPING, Shape
from olapkit.reporting.statements import Statement


def arrange(table: pa.Table, shape: Shape, statement: Statement) -> pa.Table:
    """Keep the query's order, but put each total after its members and number a pivot's columns."""
    has_grouping = GROUPING in table.column_names
    if not shape.levels:
        return table
    if has_grouping:
        table = _rows_before_columns(table, shape)
    elif statement.has_totals and any(table[level.name].null_count for level in shape.levels):
        raise OlapError(
            "unmarked-totals",
            "This query makes totals, but nothing tells them from the unknown member.",
            f"select GROUPING(...) of all the label columns, in their order, AS {GROUPING}.",
        )
    if not shape.columns and not has_grouping and statement.has_order:
        return table
    cells = list(read_cells(table.to_reader(), shape))
    order = _row_order(cells, keep=statement.has_order)
    if shape.columns:
        _check_cells_are_distinct(cells)
        pivoted = {table.column_names.index(level.name) for level in shape.columns}
        numbers = _column_numbers(cells, keep=pivoted <= set(statement.ordered))
        table = table.append_column(COLUMN, pa.array(numbers, pa.int64()))
    return table.take(pa.array(order, pa.int64()))


def _rows_before_columns(table: pa.Table, shape: Shape) -> pa.Table:
    """Reorder the bits of `_grouping`, which follow the result's columns."""
    wanted = [level.name for level in shape.levels]
    lowest_first = [name for name in reversed(table.column_names) if name in wanted]
    moves = [(lowest_first.index(name), bit) for bit, name in enumerate(reversed(wanted))]
    groupings = table[GROUPING].to_pylist()
    moved = [sum((int(bits or 0) >> old & 1) << new for old, new in moves) for bits in groupings]
    index = table.column_names.index(GROUPING)
    return table.set_column(index, GROUPING, pa.array(moved, pa.int64()))


def _steps(position: Position) -> list[tuple[int, Any]]:
    """For each level, whether it is totalled, and its member."""
    last = len(position.members) - 1
    return [(position.grouping >> (last - i) & 1, m[0]) for i, m in enumerate(position.members)]


def _by_value(position: Position) -> list[Any]:
    return [(is_total, natural_key(member)) for is_total, member in _steps(position)]


def _row_order(cells: Sequence[Cell], *, keep: bool) -> list[int]:
    indexes = range(len(cells))
    if not keep:
        return sorted(indexes, key=lambda index: _by_value(cells[index].row))
    # A member stands where the query put its most totalled cell, so that ORDER BY a measure
    # ranks regions by their totals, and the stores of each by theirs.
    places: dict[tuple[Any, ...], int] = {}
    paths = [list(accumulate((step,) for step in _steps(cell.row))) for cell in cells]
    for index in sorted(indexes, key=lambda i: (-cells[i].row.grouping, -cells[i].column.grouping)):
        for path in paths[index]:
            places.setdefault(path, index)
    if not any(cell.row.grouping for cell in cells):
        return sorted(indexes, key=lambda index: [places[path] for path in paths[index][-1:]])
    return sorted(indexes, key=lambda index: [(p[-1][0], places[p]) for p in paths[index]])


def _column_numbers(cells: Sequence[Cell], *, keep: bool) -> list[int]:
    columns = sorted({cell.column for cell in cells}, key=_by_value)
    if keep:
        merged = merge_orders([(cell.row, cell.column) for cell in cells], columns)
        places: dict[tuple[Any, ...], int] = {}
        paths = {at: list(accumulate((step,) for step in _steps(at))) for at in merged}
        for index, position in enumerate(merged):
            for path in paths[position]:
                places.setdefault(path, index)
        columns.sort(key=lambda at: [(path[-1][0], places[path]) for path in paths[at]])
    numbers = {position: number for number, position in enumerate(columns)}
    return [numbers[cell.column] for cell in cells]


def _check_cells_are_distinct(cells: Sequence[Cell]) -> None:
    seen = set()
    for row, column, *_ in cells:
        if (row, column) in seen:
            labels = ", ".join(show(member[0]) for member in row.members + column.members)
            cause = f"Several rows fall in the pivot's cell ({labels})."
            raise OlapError("ambiguous-pivot", cause, "group by just the rows and the pivot.")
        seen.add((row, column))
