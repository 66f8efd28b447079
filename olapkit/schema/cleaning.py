"""The settings that govern how a table is loaded."""

from __future__ import annotations

from dataclasses import dataclass

from olapkit.schema.document import Node

LOADING_KEYS: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Loading:
    """How a table's rows are cleaned and added."""


@dataclass(frozen=True, slots=True)
class History:
    """How a dimension keeps the versions of its members."""


def parse_loading(table: Node) -> Loading:
    return Loading()


def parse_history(node: Node) -> History | None:
    return None
