"""A step says what to do. Fitting it to rows gives transforms, which hold what was learned."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal, get_args, get_origin, get_type_hints

import pyarrow as pa

from olapkit.errors import OlapError, suggest
from olapkit.mining.arrays import Codes
from olapkit.mining.columns import codes, find_column, is_number
from olapkit.mining.methods import bad_value


@dataclass(frozen=True)
class Training:
    """The rows that a step learns from. Steps leave `target` and `kept` alone unless named."""

    table: pa.Table
    target: str | None = None
    kept: Sequence[str] = ()
    seed: int = 0

    def columns(
        self, named: Sequence[str], fits: Callable[[pa.DataType], bool] = lambda _: True
    ) -> list[str]:
        """The named columns, or else all that are of a fitting type."""
        if named:
            return list(dict.fromkeys(find_column(self.table, name) for name in named))
        spared = {self.target, *self.kept}
        return [f.name for f in self.table.schema if f.name not in spared and fits(f.type)]

    def numeric(self, named: Sequence[str]) -> list[str]:
        return self.columns(named, is_number)

    def labels(self, needed_by: str) -> pa.ChunkedArray:
        if self.target is None:
            cause = f"The method '{needed_by}' learns from a target, and there is none."
            raise OlapError("bad-value", cause, "name the column to predict as 'target'.")
        return self.table[self.target]

    def classes(self, needed_by: str) -> Codes:
        """Each row's class, or -1 for a row without one."""
        return codes(self.labels(needed_by))


class Transform(ABC):
    """One learned change to a table. A subclass is a dataclass whose fields are plain data."""

    kinds: ClassVar[dict[str, type[Transform]]] = {}

    def __init_subclass__(cls, kind: str) -> None:
        Transform.kinds[kind] = cls

    @property
    def reads(self) -> Sequence[str]:
        own = vars(self)
        return [own["column"]] if "column" in own else list(own["columns"])

    @abstractmethod
    def apply(self, table: pa.Table) -> pa.Table:
        """The changed table, with the same rows in the same order."""

    @abstractmethod
    def __str__(self) -> str: ...

    def to_plain(self) -> dict[str, Any]:
        kind = next(name for name, each in self.kinds.items() if each is type(self))
        return {"kind": kind, **vars(self)}


@dataclass(frozen=True)
class Step(ABC):
    """Settings for one kind of preparation."""

    def __post_init__(self) -> None:
        hints = get_type_hints(type(self))
        for field in fields(self):
            value, choices = getattr(self, field.name), get_args(hints[field.name])
            if get_origin(hints[field.name]) is Sequence:
                listed = (value,) if isinstance(value, str) else tuple(value)
                object.__setattr__(self, field.name, listed)
            elif get_origin(hints[field.name]) is Literal and value not in choices:
                raise bad_value(field.name, value, suggest(str(value), choices))
        self.check()

    def check(self) -> None:  # noqa: B027
        """Refuse settings that make no sense."""

    @abstractmethod
    def fit(self, data: Training) -> Sequence[Transform]: ...


def expect(holds: bool, name: str, value: Any, wanted: str) -> None:
    if not holds:
        raise bad_value(name, value, f"give {wanted}.")
