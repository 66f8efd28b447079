"""A time limit on reading a warehouse."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from olapkit.errors import OlapError

if TYPE_CHECKING:
    from olapkit.api.warehouse import Warehouse

_REPEAT = 0.02
"""The engine forgets an interrupt that falls between two statements, so it is sent again."""


def out_of_time(seconds: float) -> OlapError:
    cause = f"The query did not finish within the limit of {seconds:g} s."
    return OlapError("time-limit", cause, "filter it, use coarser levels, or raise the limit.")


@contextmanager
def deadline(
    warehouse: Warehouse, seconds: float, *, since: float | None = None
) -> Iterator[Callable[[], None]]:
    """Stop this thread's queries `seconds` from now, or from `since` on the monotonic clock.

    The block reads one state of the data, and other threads' queries go on. It is handed a
    function that raises once time is up, to call during long work outside the engine.
    """
    end = (time.monotonic() if since is None else since) + seconds
    thread, finished = threading.get_ident(), threading.Event()

    def check() -> None:
        if time.monotonic() >= end:
            raise out_of_time(seconds)

    check()
    with warehouse.snapshot():
        snapshot = warehouse.state().snapshot

        def watch() -> None:
            while not finished.wait(max(end - time.monotonic(), _REPEAT)):
                snapshot.interrupt(thread)

        watcher = threading.Thread(target=watch, name="olapkit-deadline", daemon=True)
        watcher.start()
        try:
            yield check
        except (Exception, KeyboardInterrupt):  # the engine reports an interrupt as either
            check()
            raise
        finally:
            finished.set()
            if time.monotonic() >= end:  # a late interrupt must not hit the next query
                watcher.join()
