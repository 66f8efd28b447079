"""Keeps the features of a folder's files between calls, in the user's cache folder.

An entry holds while its file's size, inode and times are unchanged. Otherwise the file's digest
decides, so a file that was only touched, moved or copied is not decoded again.
"""

from __future__ import annotations

import hashlib
import logging
import os
import time
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, require
from olapkit.mining.arrays import Floats
from olapkit.mining.media.files import Folder, Medium, Unreadable, reason
from olapkit.output.files import replacing

_SETTLED_NS = 2 * 10**9
"""Some disks keep times this coarsely, so a file so young may change and keep its stamp."""
_LARGE = 20_000
"""The mean bytes from which decoding, which threads can share, outweighs the rest."""


class Entry(NamedTuple):
    stamp: str
    digest: str
    features: Floats


class Found(NamedTuple):
    """The features of each path that has them, and the reason of each that has none."""

    features: dict[str, Floats]
    problems: dict[str, str]
    decoded: int


class Index:
    def __init__(self, folder: Folder, medium: Medium) -> None:
        cache = os.environ.get("OLAPKIT_CACHE_DIR")
        cache = cache or require("platformdirs", "mining").user_cache_dir("olapkit")
        name = hashlib.sha256(os.fsencode(folder.root)).hexdigest()[:32]
        self.file = Path(cache, "media", f"{name}.{medium.noun}{medium.version}.arrow")
        self.folder, self.medium = folder, medium
        self.entries = self._load()

    def look_up(self, texts: Sequence[str]) -> Found:
        """Bring the entries of these paths up to date."""
        now, paths, problems, stale, size = time.time_ns(), {}, {}, {}, 0
        for text in texts:
            try:
                path, state = self.folder.find(text)
            except Unreadable as error:
                problems[text] = str(error)
                continue
            paths[text] = path
            stamp = f"{state.st_size} {state.st_ino} {state.st_mtime_ns} {state.st_ctime_ns}"
            if path not in self.entries or self.entries[path].stamp != stamp:
                stale[path] = stamp if now - state.st_ctime_ns > _SETTLED_NS else ""
                size += state.st_size
        failed, decoded = self._refresh(stale, size > _LARGE * len(stale)) if stale else ({}, 0)
        problems |= {text: failed[path] for text, path in paths.items() if path in failed}
        features = {
            t: self.entries[path].features for t, path in paths.items() if path not in failed
        }
        return Found(features, problems, decoded)

    def _refresh(self, stale: dict[str, str], in_parallel: bool) -> tuple[dict[str, str], int]:
        known = {entry.digest: entry.features for entry in self.entries.values()}
        failed, changed, before = {}, [], len(known)

        def read(path: str) -> None:
            try:
                with Path(path).open("rb") as file:
                    digest = hashlib.file_digest(file, "sha256").hexdigest()
                    if digest not in known:
                        file.seek(0)
                        known[digest] = self.medium.describe(file)
            except (Unreadable, OSError) as error:
                failed[path] = reason(error)
                return
            if self.entries.get(path, ())[:2] != (stale[path], digest):
                self.entries[path] = Entry(stale[path], digest, known[digest])
                changed.append(path)

        try:
            with warnings.catch_warnings(action="ignore"), ThreadPoolExecutor(_workers()) as pool:
                list((pool.map if in_parallel else map)(read, stale))
        finally:  # an interrupted run keeps what it has done
            if changed:
                self._save()
        return failed, len(known) - before

    def _load(self) -> dict[str, Entry]:
        """A missing or damaged index is an empty one."""
        with suppress(OSError, ValueError, pa.ArrowException):
            content = self.file.read_bytes()
            if hashlib.sha256(body := memoryview(content)[32:]).digest() == content[:32]:
                table = pa.ipc.open_stream(body).read_all()
                paths, stamps, digests = (column.to_pylist() for column in table.columns[:3])
                values = table["features"].combine_chunks().flatten().to_numpy()
                entries = map(Entry, stamps, digests, values.reshape(-1, len(self.medium.columns)))
                return dict(zip(map(os.fsdecode, paths), entries, strict=True))
        return {}

    def _save(self) -> None:
        """Entries of files that are gone are dropped."""
        if not (kept := {path: e for path, e in self.entries.items() if os.path.lexists(path)}):
            return
        stamps, digests, features = zip(*kept.values(), strict=True)
        lists = pa.FixedSizeListArray.from_arrays(np.concatenate(features), len(features[0]))
        columns = [list(map(os.fsencode, kept)), stamps, digests, lists]
        table, sink = pa.table(columns, ["path", *Entry._fields]), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        body = sink.getvalue()
        try:
            self.file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with replacing(self.file) as file:
                file.writelines([hashlib.sha256(body).digest(), body])
        except (OSError, OlapError):
            note = "The features cannot be kept in %s. Set OLAPKIT_CACHE_DIR to a writable folder."
            logging.getLogger("olapkit").warning(note, self.file.parent)


def _workers() -> int:
    return min(os.cpu_count() or 1, 4)
