"""A query's rows for preparation: all its own columns, and any others that are named."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.mining.arrays import group
from olapkit.mining.columns import array, floats, member_texts
from olapkit.mining.discovery.measures import dissect
from olapkit.mining.keys import is_id
from olapkit.mining.reading import cube_of, has_cells, level_of, read, refuse_totals, title
from olapkit.planning.request import Named
from olapkit.schema.model import spelling


class Columns(NamedTuple):
    """What to read under which name, the column that each asked name became, and the keys."""

    sources: dict[str, str]
    names: dict[str, str]
    identifiers: list[str]


class Read(NamedTuple):
    table: pa.Table
    names: dict[str, str]
    identifiers: list[str]


def choose_columns(q: Query, named: Sequence[str] = ()) -> Columns:
    """The query's own columns, then those of `named` that are not among them.

    Identifiers are the levels of cells, or the key and the dimensions' columns of fact rows.
    """
    refuse_totals(q)
    cube = cube_of(q)
    if has_cells(q):
        identifiers = [name for level in q.shape.levels for name in level.names]
        sources = {name: name for name in (*identifiers, *q.shape.measures)}
    else:
        own = [each.name for each in cube.stored(cube.name).columns]
        sources = {name: _stored(q, name) for name in own}
        keys = (*cube.fact.key, *(via for role in cube.fact.roles.values() for via in role.via))
        identifiers = [name for name in own if spelling(keys, name)]
    names = {}
    for text in named:
        found = spelling(sources, text.strip())
        if not found and (level := level_of(q, text)):
            same = (
                n
                for n, sql in sources.items()
                if (it := level_of(q, sql)) and it.label == level.label
            )
            found = next(same, None)
        names[text] = found or spelling(sources, title(text)) or title(text)
        if not found:
            sources[names[text]] = text
    return Columns(sources, names, identifiers)


def read_rows(q: Query, named: Sequence[str] = (), *, wide: bool = False) -> Read:
    """With `wide`, a pivot has a column for each of its members, as it does on screen."""
    if wide and q.request.pivot:
        table = _spread(q)
        keys = [name for level in q.shape.rows for name in level.names]
        return Read(table, {name: name for name in named}, keys)
    sources, names, identifiers = choose_columns(q, named)
    as_it_is = has_cells(q) and list(sources) == q.to_arrow().column_names
    as_it_is = as_it_is and all(name == text for name, text in sources.items())
    table = q.to_arrow() if as_it_is else read(q, sources)
    ids = [] if has_cells(q) else [f.name for f in table.schema if is_id(f.name, f.type)]
    return Read(table, names, [*identifiers, *(name for name in ids if name not in identifiers)])


def read_inputs(
    q: Query, inputs: Sequence[str], definitions: Sequence[str], *, wide: bool
) -> pa.Table:
    """The rows with the columns that a preparation reads."""
    defined = {Named.parse(text).name: text for text in definitions}
    wanted = {defined.get(name, name): name for name in inputs}
    table, names, _ = read_rows(q, list(wanted), wide=wide)
    return table.rename_columns(
        {names[text]: name for text, name in wanted.items() if names[text] != name}
    )


def _stored(q: Query, name: str) -> str:
    return name if level_of(q, name) else f"{q.request.cube}.{name}"


def _spread(q: Query) -> pa.Table:
    shape, cells = q.shape, q.to_reader(spread=True).read_all()
    lines, firsts = group(cells, [name for level in shape.rows for name in level.names])
    _, starts, places = np.unique(
        cells["_column"].to_numpy(), return_index=True, return_inverse=True
    )
    heads = member_texts(
        cells.take(starts), [name for level in shape.columns for name in level.names]
    )
    made = {name: cells[name].take(firsts) for level in shape.rows for name in level.names}
    for measure in shape.measures:
        grid = np.full((len(starts), len(firsts)), 0.0 if dissect(q, measure).is_amount else np.nan)
        known = np.asarray(cells[measure].is_valid())
        grid[places[known], lines[known]] = floats(cells[measure])[known]
        lead = f"{measure} " if len(shape.measures) > 1 else ""
        made |= {lead + head: array(values) for head, values in zip(heads, grid, strict=True)}
    return pa.table(made)
