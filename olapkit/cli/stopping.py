"""Lets Ctrl-C stop a query. A thread that waits for a stream's next batch sees no signal."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from threading import get_ident
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from olapkit.api import Warehouse

_REPEAT = 0.02


def stoppable(warehouse: Warehouse, work: Callable[[], None]) -> None:
    """Do `work` on one state of the data, in a thread whose queries Ctrl-C interrupts."""
    stops: list[Callable[[], None]] = []

    def pinned() -> None:
        with warehouse.snapshot():
            snapshot, thread = warehouse.state().snapshot, get_ident()
            stops.append(lambda: snapshot.interrupt(thread))
            work()

    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(pinned)
        try:
            running.result()
        except KeyboardInterrupt:
            # The engine forgets an interrupt that falls between two statements.
            while not running.done():
                with suppress(KeyboardInterrupt):
                    for stop in stops:
                        stop()
                    wait([running], _REPEAT)
            raise
