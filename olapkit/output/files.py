"""Write a file so that a failure leaves the old one as it was."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from olapkit.errors import OlapError, Place


@contextmanager
def replacing(target: Path) -> Iterator[BinaryIO]:
    """Open a new file that takes the place of `target` if the block succeeds."""
    with _explained(target):
        final = target.resolve()
        # A pipe or a device cannot be replaced.
        stream = target.open("wb") if target.exists() and not target.is_file() else None
    if stream:
        with stream:
            yield stream
        return
    draft = final.with_name(f".olapkit-{os.urandom(6).hex()}.tmp")
    try:
        with _explained(target):
            file = draft.open("xb")
            if final.exists():
                draft.chmod(final.stat().st_mode)
        with file:
            yield file
        with _explained(target):
            draft.replace(final)
    finally:
        if draft.exists():
            draft.unlink()


@contextmanager
def _explained(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise OlapError(
            "cannot-write",
            f"The file cannot be written: {getattr(error, 'strerror', error)}.",
            "name a file in a folder that exists and that you may write to, and close any program "
            "that has it open.",
            Place(str(target)),
        ) from error
