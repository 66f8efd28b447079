"""Opens the files that a column names. The column is data, so no path may leave the folder."""

from __future__ import annotations

import os
import stat
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from olapkit.mining.arrays import Floats
from olapkit.mining.methods import bad_value

MOST_BYTES = 2 << 30
_OUTSIDE = "outside the folder"


class Unreadable(Exception):
    """Why a file has no features."""


@dataclass(frozen=True)
class Medium:
    """`describe` gives a file's value of each column. Raise `version` when those values change."""

    noun: str
    version: int
    columns: Sequence[str]
    describe: Callable[[BinaryIO], Floats]


class Folder:
    def __init__(self, path: Path) -> None:
        if not path.is_dir():
            raise bad_value("folder", str(path), "name the folder that holds the files.")
        self.root = path.resolve()
        self._given = Path(os.path.normpath(path.absolute()))
        self._parents: dict[str, str] = {}

    def find(self, text: str) -> tuple[str, os.stat_result]:
        """A plain file's real path and its state. Either slash separates folders."""
        parent, _, name = (text := text.replace("\\", "/")).rpartition("/")
        try:
            if (parent := parent or "/" * text.startswith("/")) not in self._parents:
                self._parents[parent] = self._real(parent)
            path = self._parents[parent] + os.sep + name
            if stat.S_ISLNK((state := os.lstat(path)).st_mode):
                state = os.lstat(path := self._real(path))
        except (OSError, ValueError) as error:
            raise Unreadable(reason(error)) from None
        if not stat.S_ISREG(state.st_mode):
            raise Unreadable("not a file")
        if state.st_size > MOST_BYTES:
            raise Unreadable(f"larger than {MOST_BYTES >> 30} GiB")
        return path, state

    def _real(self, text: str) -> str:
        """The spelling is checked first, since following a path may touch a network drive."""
        path = Path(os.path.normpath(self.root / text))
        if not (path.is_relative_to(self.root) or path.is_relative_to(self._given)):
            raise Unreadable(_OUTSIDE)
        if not Path(real := os.path.realpath(path)).is_relative_to(self.root):
            raise Unreadable(_OUTSIDE)
        return real


def reason(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__).lower()
