"""From a manifest to a state that can be read."""

from __future__ import annotations

from olapkit.storage.database import Version
from olapkit.storage.engine import Limits
from olapkit.storage.remote.manifest import Manifest
from olapkit.storage.remote.snapshot import RemoteSnapshot
from olapkit.storage.remote.transport import Transport
from olapkit.storage.remote.workshop import unpack_records


def open_state(
    transport: Transport, manifest: Manifest, version: Version, limits: Limits
) -> RemoteSnapshot:
    placed = {key: each.placed for key, each in manifest.holdings.items()}
    snapshot = RemoteSnapshot(transport.engine, manifest.catalog, version, placed, limits)
    unpack_records(snapshot.connection, manifest.records)
    for statement in manifest.macros.values():
        snapshot.connection.execute(statement)
    return snapshot
