"""Parts of a warehouse for use elsewhere: a mart, and a fact as partitioned Parquet."""

from __future__ import annotations

import logging
import shutil
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from olapkit.api.publishing import publish
from olapkit.api.saved_levels import is_saved
from olapkit.api.saving import saved_names
from olapkit.api.sites import model_of
from olapkit.errors import OlapError, Place
from olapkit.layout.tables import quote
from olapkit.loading import extracts
from olapkit.loading.mart_schema import fit_measures, mart_schema
from olapkit.loading.narrowing import Narrowing
from olapkit.schema.model import Schema
from olapkit.storage.database import Database, database_at
from olapkit.storage.engine import Limits, explained

if TYPE_CHECKING:
    from olapkit.api.query import Query
    from olapkit.api.warehouse import Warehouse

log = logging.getLogger("olapkit")

MAX_PARTITIONS = 10_000
_EXPORT_MARK = "_olapkit_export"


def write_mart(
    warehouse: Warehouse,
    path: str | Path,
    cubes: Sequence[str] = (),
    *,
    slices: Mapping[str, Any] | None = None,
    where: Sequence[str] = (),
    query: Query | None = None,
    columns: Sequence[str] = (),
    omit: Sequence[str] = (),
) -> None:
    """Write a warehouse that holds part of another, or replace such a mart in one step.

    It has the facts of `cubes` (or of all) that are in `slices`, which gives a member or a list of
    them for each level, and that pass `where` and the filter of `query`. A table of which `columns`
    names anything keeps only that. `omit` names columns and dimensions to leave out.
    """
    state, target = warehouse.state(), database_at(path, Limits())
    narrowing = Narrowing(state.model, *map(_listed, (cubes, columns, omit)))
    query = (query or warehouse.cube(narrowing.cubes[0].name)).where(*_listed(where))
    for level, chosen in (slices or {}).items():
        query = query.dice({level: chosen if isinstance(chosen, list | set) else [chosen]})
    with (
        closing(target),
        target.transaction(create=True, fresh=True) as draft,
        warehouse._database.local_copy(state.snapshot, extracts.tables_read(narrowing)) as source,
    ):
        if target.exists():
            _check_replaceable(target, warehouse)
        with explained():
            ids = extracts.select_rows(source, narrowing, query.request)
        schema = mart_schema(narrowing, is_saved)
        change = extracts.fill(draft, schema, source, narrowing, ids)
        schema = fit_measures(model_of(draft, schema, change.tables))
        _note_lost_measures(state.model.schema, schema)
        publish(draft, schema, change, target.path.parent)


def _note_lost_measures(whole: Schema, mart: Schema) -> None:
    for name, fact in mart.facts.items():
        if lost := [each for each in whole.facts[name].measures if each not in fact.measures]:
            log.warning("%s: the mart lacks what it takes for %s.", name, ", ".join(lost))


def _listed(names: Sequence[str]) -> Sequence[str]:
    return [names] if isinstance(names, str) else names


def _check_replaceable(target: Database, warehouse: Warehouse) -> None:
    snapshot = target.snapshot()
    levels = (
        each for table in snapshot.catalog.schema.tables.values() for each in table.levels.values()
    )
    has_saved = saved_names(snapshot.connection) or any(map(is_saved, levels))
    is_itself = target.path == warehouse._database.path or (
        snapshot.version == warehouse.state().snapshot.version
    )
    if is_itself or has_saved or not extracts.is_mart(snapshot.connection):
        cause = "This warehouse has data that a mart in its place would lose. It was left as it is."
        raise OlapError("not-a-mart", cause, "name another, or remove this one.", target.place)


def export(query: Query, folder: Path, by: Sequence[str] = ()) -> int:
    """Write the facts under a query's filter as Parquet, with a folder for each member of `by`.

    The folders are Hive partitions such as `store_state=OR`, and the files have all the fact's
    columns. An earlier export in `folder` is replaced. Returns the number of rows.
    """
    import pyarrow as pa
    import pyarrow.dataset

    _check_folder(folder)
    with query.warehouse.snapshot() as warehouse:
        cube = warehouse.state().model.cube(query.request.cube)
        columns = {
            c.name: f"{quote(cube.name)}.{quote(c.name)}" for c in cube.stored(cube.name).columns
        }
        partitions = {}
        for level in (each for name in _listed(by) for each in cube.level(name).path):
            if level.table in cube.many:
                cause = f"A fact can have several members of '{level.name}'."
                raise OlapError("bad-query", cause, "partition by a level that gives it one.")
            name = level.name.replace(".", "_")
            while name.lower() in map(str.lower, columns):
                name += "_"
            partitions[name] = level.name
        rows = query.drill_through(**columns, **partitions).unordered().to_reader()
    sizes: list[int] = []
    try:
        with tempfile.TemporaryDirectory(
            dir=folder.resolve().parent, prefix=".olapkit-"
        ) as scratch:
            draft = Path(scratch, "new")
            draft.mkdir()
            pyarrow.dataset.write_dataset(
                rows,
                draft,
                format="parquet",
                partitioning=list(partitions) or None,
                partitioning_flavor="hive" if partitions else None,
                max_partitions=MAX_PARTITIONS,
                min_rows_per_group=10_000,
                file_visitor=lambda file: sizes.append(file.metadata.num_rows),
            )
            (draft / _EXPORT_MARK).touch()
            _swap(draft, folder.resolve(), Path(scratch, "old"))
    except (OSError, pa.ArrowException) as error:
        fix = f"name a writable folder, and levels with at most {MAX_PARTITIONS:,} members."
        raise OlapError("cannot-write", f"{error}.", fix, Place(str(folder))) from error
    return sum(sizes)


def _check_folder(folder: Path) -> None:
    try:
        names = [path.name for path in folder.rglob("*") if path.is_file()]
    except OSError as error:
        cause = f"The folder cannot be written: {error.strerror}."
        raise OlapError("cannot-write", cause, "name another.", Place(str(folder))) from None
    is_ours = _EXPORT_MARK in names and all(
        name == _EXPORT_MARK or (name.startswith("part-") and name.endswith(".parquet"))
        for name in names
    )
    if folder.is_file() or (names and not is_ours):
        cause = "This holds something other than an earlier export. It was left as it is."
        raise OlapError("cannot-write", cause, "name a new or empty folder.", Place(str(folder)))


def _swap(new: Path, folder: Path, old: Path) -> None:
    if folder.exists():
        shutil.copymode(folder, new)
        folder.rename(old)
    new.rename(folder)
