"""A fitted preparation: learned once, applied to any rows, and kept as JSON."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining import columns
from olapkit.mining.arrays import Floats
from olapkit.mining.columns import find_column
from olapkit.mining.preparation.reduction import Projection
from olapkit.mining.preparation.steps import Step, Training, Transform
from olapkit.mining.rows import read_rows
from olapkit.output.files import replacing
from olapkit.output.values import one_line
from olapkit.planning.request import Named

FORMAT = "olapkit preparation 1"


@dataclass(frozen=True, repr=False)
class Preparation:
    """Transforms in order. Nothing that `apply` sees changes what was learned.

    `inputs` are the columns that it reads, each with whether it held numbers. `features` are the
    columns of its output other than the target and those that were kept aside. `definitions` say
    how a query gives those inputs that were expressions.
    """

    transforms: tuple[Transform, ...] = ()
    inputs: tuple[tuple[str, bool], ...] = ()
    features: tuple[str, ...] = ()
    definitions: tuple[str, ...] = ()

    @classmethod
    def fit(
        cls,
        rows: Any,
        steps: Iterable[Step],
        *,
        target: str | None = None,
        keep: Sequence[str] = (),
        seed: int = 0,
    ) -> Preparation:
        """Fit each step to what the ones before it made of a table, a data frame or a query.

        No step changes `target` or the columns in `keep` unless it names them, and `apply` does
        not need them.
        """
        if isinstance(rows, Query):
            rows, _, identifiers = read_rows(rows, [*keep, *([target] if target else [])])
            keep = [*keep, *identifiers]
        table = original = _table(rows)
        target = target and find_column(table, target)
        kept = [find_column(table, name) for name in keep]
        transforms: list[Transform] = []
        pending: Sequence[Transform] = ()
        for step in steps:
            table = _through(pending, table)
            pending = step.fit(Training(table, target, kept, seed))
            transforms += pending
        read = {name for each in transforms for name in each.reads}
        inputs = [(f.name, columns.is_number(f.type)) for f in original.schema if f.name in read]
        made = _through(pending, table.slice(0, 0)).column_names
        features = [name for name in made if name != target and name not in kept]
        return cls(tuple(transforms), tuple(inputs), tuple(features))

    def apply(self, rows: Any) -> pa.Table:
        """Prepare a table, a data frame, or a query's cells or fact rows, keeping their order.

        Columns that no transform reads pass through.
        """
        if isinstance(rows, Query):
            wide = any(isinstance(each, Projection) for each in self.transforms)
            rows = _read_inputs(
                rows, [name for name, _ in self.inputs], self.definitions, wide=wide
            )
        table = _table(rows)
        own = set(table.column_names)
        names = {find_column(table, name): name for name, _ in self.inputs if name not in own}
        return _through(self.transforms, table.rename_columns(names))

    def matrix(self, rows: Any) -> Floats:
        """The prepared `features` as an array, with NaN for what is still missing."""
        table = self.apply(rows)
        return columns.matrix(table, [find_column(table, name) for name in self.features])

    def to_plain(self) -> dict[str, Any]:
        """Lists, mappings, text and numbers alone, ready for JSON."""
        return {
            "format": FORMAT,
            "inputs": {name: "number" if numeric else "other" for name, numeric in self.inputs},
            "features": list(self.features),
            "definitions": list(self.definitions),
            "transforms": [each.to_plain() for each in self.transforms],
        }

    @classmethod
    def from_plain(cls, plain: Mapping[str, Any]) -> Preparation:
        """Read what `to_plain` wrote. It can only choose among the known transforms."""
        try:
            if plain["format"] != FORMAT:
                raise ValueError(f"its format is {plain['format']!r}")
            transforms = tuple(
                Transform.kinds[each["kind"]](**{k: v for k, v in each.items() if k != "kind"})
                for each in plain["transforms"]
            )
            inputs = tuple((name, kind == "number") for name, kind in plain["inputs"].items())
            names = (tuple(map(str, plain[key])) for key in ("features", "definitions"))
            found = cls(transforms, inputs, *names)
            found._try_out()
        except (LookupError, TypeError, ValueError, AttributeError, pa.ArrowException) as error:
            raise _damaged(f"{type(error).__name__}: {error}") from None
        return found

    def _try_out(self) -> None:
        """Fail now, not in later use, if a field has the wrong type or length."""
        row = {name: [1.0, None] if numeric else ["", None] for name, numeric in self.inputs}
        self.apply(pa.table(row))
        str(self)

    def save(self, path: str | Path) -> None:
        with replacing(Path(path)) as file:
            file.write(json.dumps(self.to_plain(), allow_nan=False, indent=1).encode() + b"\n")

    @classmethod
    def load(cls, path: str | Path) -> Preparation:
        """Read a saved preparation. The file is data: no code in it is run."""
        place = Place(str(path))
        try:
            return cls.from_plain(json.loads(Path(path).read_bytes()))
        except OSError as error:
            cause = f"The file cannot be read: {error.strerror}."
            raise OlapError("cannot-read", cause, "name a saved preparation.", place) from None
        except (ValueError, RecursionError):
            raise _damaged("it is not JSON", place) from None
        except OlapError as error:
            error.place = place
            raise

    def __repr__(self) -> str:
        return "\n".join(one_line(str(each)) for each in self.transforms) or "Nothing to change."


def _through(transforms: Iterable[Transform], table: pa.Table) -> pa.Table:
    for transform in transforms:
        table = transform.apply(table)
    return table


def _table(rows: Any) -> pa.Table:
    if isinstance(rows, pa.Table):
        return rows
    try:
        return pa.table(rows)
    except (TypeError, ValueError, pa.ArrowException):
        cause = f"A preparation cannot read rows from this {type(rows).__name__}."
        fix = "give a query, an Arrow table, a data frame or a dict of columns."
        raise OlapError("bad-value", cause, fix) from None


def _damaged(reason: str, place: Place | None = None) -> OlapError:
    cause = f"This is not a saved preparation, or it is damaged ({reason})."
    return OlapError("bad-file", cause, "fit and save the preparation again.", place)


def _read_inputs(
    q: Query, inputs: Sequence[str], definitions: Sequence[str], *, wide: bool
) -> pa.Table:
    """The rows with the columns that a preparation reads."""
    defined = {Named.parse(text).name: text for text in definitions}
    wanted = {defined.get(name, name): name for name in inputs}
    table, names, _ = read_rows(q, list(wanted), wide=wide)
    return table.rename_columns(
        {names[text]: name for text, name in wanted.items() if names[text] != name}
    )
