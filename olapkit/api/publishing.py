"""Completes a draft: checks its measures, refreshes its cuboids and views, and sets its catalog."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from olapkit.cuboids import maintenance
from olapkit.cuboids.job import Delta, Job, drop_store
from olapkit.cuboids.store import Store
from olapkit.cuboids.usage import UsageLog
from olapkit.errors import OlapError
from olapkit.layout.tables import StoredTable, part_table, quote
from olapkit.loading import Change
from olapkit.planning.checks import check_measures
from olapkit.planning.names import Cube, Model
from olapkit.planning.rows import wide_sql
from olapkit.planning.star import strays
from olapkit.schema.expressions import to_sql
from olapkit.schema.model import Materialization, Schema
from olapkit.storage.catalog import Catalog
from olapkit.storage.database import Draft
from olapkit.storage.inspector import EngineInspector

log = logging.getLogger("olapkit")


def publish(
    draft: Draft, schema: Schema, change: Change, folder: Path | None, usage: UsageLog | None = None
) -> None:
    """Make a load visible, if it changed anything. A warehouse in memory has no `folder`."""
    if change.is_empty and draft.previous:
        return
    model = _model(draft, schema, change.tables)
    tables = {
        **change.tables,
        **{name: _with_whole_roles(draft, cube, change) for name, cube in model.cubes.items()},
    }
    model = _model(draft, schema, tables)
    check_measures(model)
    before = draft.previous
    for name in set(before.schema.facts) - set(schema.facts) if before else ():
        drop_store(draft.connection, name)
        draft.connection.execute(f"DROP VIEW IF EXISTS {quote(part_table(name, 'wide'))}")
    stores = {}
    for cube in model.cubes.values():
        _create_view(draft, cube)
        job = Job(draft.connection, cube, folder or Path(), usage.uses(cube) if usage else ())
        if store := _store(job, before, change, by_default=folder is not None):
            stores[cube.name] = store.to_plain()
    draft.catalog = Catalog(schema, tables, stores)


def materialize(
    draft: Draft, cube: str | None, settings: Materialization, folder: Path | None, usage: UsageLog
) -> Store:
    """Replace one cube's cuboids."""
    assert draft.previous
    draft.confine()
    chosen = _model(draft, draft.previous.schema, draft.previous.tables).cube(cube)
    store = maintenance.materialize(
        Job(draft.connection, chosen, folder or Path(), usage.uses(chosen)), settings
    )
    draft.catalog = replace(
        draft.previous, cuboids={**draft.previous.cuboids, chosen.name: store.to_plain()}
    )
    return store


def _model(draft: Draft, schema: Schema, tables: Mapping[str, StoredTable]) -> Model:
    return Model(schema, tables, EngineInspector(lambda: draft.connection))


def _with_whole_roles(draft: Draft, cube: Cube, change: Change) -> StoredTable:
    """A fact's table, with the roles in which no fact falls under the unknown member."""
    before = draft.previous.tables.get(cube.name) if draft.previous else None
    known = before.whole_roles if before and cube.name not in change.rewritten else ()
    whole = []
    for role in cube.fact.roles.values():
        if role.bridge or role.level or cube.dimension(role.name).history:
            continue
        still = role.name in known and role.dimension not in change.altered
        first = change.appended.get(cube.name) if still else 0
        if (
            first is None
            or not draft.connection.execute(to_sql(strays(cube, role.name, first))).fetchall()
        ):
            whole.append(role.name)
    return replace(cube.stored(cube.name), whole_roles=tuple(whole))


def _create_view(draft: Draft, cube: Cube) -> None:
    name = part_table(cube.name, "wide")
    if name not in cube.model.tables:
        draft.connection.execute(
            f"CREATE OR REPLACE VIEW {quote(name)} AS {to_sql(wide_sql(cube))}"
        )


def _store(job: Job, before: Catalog | None, change: Change, *, by_default: bool) -> Store | None:
    """The last word, the schema's or a `materialize` command's, decides what a fact stores."""
    fact = job.cube.fact
    old = before.schema.facts.get(fact.name) if before else None
    if before and old and old.materialize == fact.materialize and fact.name in before.cuboids:
        altered = frozenset(r.name for r in fact.roles.values() if r.dimension in change.altered)
        delta = Delta(change.appended.get(fact.name), fact.name in change.rewritten, altered)
        try:
            return maintenance.refresh(job, Store.from_plain(before.cuboids[fact.name]), delta)
        except OlapError as error:
            if error.code not in ("unknown-level", "unknown-measure", "cube-too-large", "bad-axis"):
                raise
            log.warning(
                "The cuboids of %s no longer fit it, and were dropped. %s", fact.name, error.cause
            )
    drop_store(job.connection, fact.name)
    wanted = by_default and job.rows >= maintenance.LARGE
    if not fact.materialize and not wanted:
        return None
    try:
        return maintenance.materialize(job, fact.materialize or Materialization())
    except OlapError as error:
        error.place = error.place or fact.place
        raise
