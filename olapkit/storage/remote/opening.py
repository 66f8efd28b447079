"""From a manifest to a state that can be read."""

from __future__ import annotations

from collections.abc import Mapping

from olapkit.storage.engine import Limits
from olapkit.storage.remote.engine import Engine
from olapkit.storage.remote.following import FollowingSnapshot
from olapkit.storage.remote.manifest import Manifest
from olapkit.storage.remote.snapshot import RemoteSnapshot
from olapkit.storage.remote.workshop import unpack_records


def open_state(
    engine: Engine, manifest: Manifest, versions: Mapping[str, str], limits: Limits
) -> RemoteSnapshot:
    """The state with its tables in place at these `versions`."""
    placed = {key: each.placed for key, each in manifest.holdings.items()}
    version = manifest.number, hash((*sorted(manifest.tables), *versions.values()))
    kind = FollowingSnapshot if manifest.borrowed else RemoteSnapshot
    snapshot = kind(engine, manifest.catalog, version, placed, limits)
    unpack_records(snapshot.connection, manifest.records)
    for statement in manifest.macros.values():
        snapshot.connection.execute(statement)
    if isinstance(snapshot, FollowingSnapshot):
        snapshot.follow(manifest.borrowed, versions, labels=True)
    return snapshot
