"""A fitted model on disk: a zip of one JSON document, and the arrays that it refers to.

The file is data. Nothing in it is unpickled, imported or run.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, Place
from olapkit.output.files import replacing

T = TypeVar("T")

FORMAT = "olapkit model 1"
_DOCUMENT, _PART = "model.json", "$part"
_DAMAGE = (
    *(LookupError, TypeError, ValueError, AttributeError, RuntimeError, EOFError),
    *(zipfile.BadZipFile, zlib.error, pa.ArrowException),
)


def write_model(path: str | Path, kind: str, content: Mapping[str, Any]) -> None:
    """Save what JSON can hold, with numpy arrays, Arrow arrays and tables, and bytes anywhere."""
    with replacing(Path(path)) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:

        def store(value: Any) -> Any:
            if isinstance(value, np.generic):
                return value.item()
            suffix, data = _packed(value)
            name = f"{len(archive.filelist)}.{suffix}"
            archive.writestr(name, data, compresslevel=1)
            return {_PART: name}

        document = {"format": FORMAT, "kind": kind, "content": content}
        archive.writestr(_DOCUMENT, json.dumps(document, default=store))


def read_model(path: str | Path, kind: str, build: Callable[[dict[str, Any]], T]) -> T:
    """Read a model of this kind. If `build` trips over the content, the file is called damaged."""
    place = Place(str(path))
    try:
        with zipfile.ZipFile(path) as archive:

            def fetch(entries: dict[str, Any]) -> Any:
                name = entries.get(_PART)
                return entries if name is None else _unpacked(name, archive.read(name))

            document = json.loads(archive.read(_DOCUMENT), object_hook=fetch)
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["kind"] != kind:
            cause = f"The file holds a {document['kind']} model."
            raise OlapError("bad-file", cause, f"name a {kind} model.", place)
        return build(document["content"])
    except OSError as error:
        cause = f"The file cannot be read: {error.strerror or error}."
        raise OlapError("cannot-read", cause, "name a saved model.", place) from None
    except _DAMAGE as error:
        cause = f"This is not a saved model, or it is damaged ({error})."
        raise OlapError("bad-file", cause, "fit and save the model again.", place) from None


def _packed(value: Any) -> tuple[str, bytes]:
    if isinstance(value, bytes):
        return "bytes", value
    sink = io.BytesIO()
    if isinstance(value, np.ndarray):
        np.save(sink, value, allow_pickle=False)
        return "npy", sink.getvalue()
    is_table = isinstance(value, pa.Table)
    table = value if is_table else pa.table({"values": value})
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return "table" if is_table else "column", sink.getvalue()


def _unpacked(name: str, data: bytes) -> Any:
    if name.endswith(".bytes"):
        return data
    if name.endswith(".npy"):
        return np.load(io.BytesIO(data), allow_pickle=False)
    table = pa.ipc.open_stream(data).read_all()
    table.validate(full=True)
    return table if name.endswith(".table") else table.column(0).combine_chunks()
