"""Writes a schema document in the way that a person would lay it out."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import yaml

_BLOCKS = ("missing", "derived", "joins", "levels", "hierarchies", "dimensions", "measures")


def to_yaml(document: dict[str, Any], notes: Sequence[str]) -> str:
    """Notes come first, as comments. Settings that are empty are left out."""
    printable = ("".join(c if c.isprintable() else " " for c in note) for note in notes)
    blocks = ["\n".join(f"# {note}" for note in printable)]
    for section, tables in document.items():
        lines = [line for name, table in tables.items() for line in _table(name, table)]
        blocks.append("\n".join([f"{section}:", *lines]) if lines else "")
    return "\n\n".join(filter(None, blocks)) + "\n"


def _table(name: str, settings: dict[str, Any]) -> Iterator[str]:
    yield f"  {_inline(name)}:"
    for key, value in _filled(settings).items():
        if key in _BLOCKS and isinstance(value, dict):
            yield f"    {key}:"
            for entry, item in value.items():
                shown = _filled(item) if key == "joins" else item
                yield f"      {_inline(entry)}: {_inline(shown)}"
        else:
            yield f"    {key}: {_inline(value)}"


def _filled(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in settings.items() if value or key == "calendar"}


def _inline(value: Any) -> str:
    """A value on one line, in quotes only where YAML needs them."""
    is_odd = isinstance(value, str) and not value.isprintable()
    text = yaml.safe_dump(
        value,
        default_flow_style=True,
        default_style='"' if is_odd else None,
        sort_keys=False,
        allow_unicode=True,
        width=2**30,
    )
    return text.removesuffix("\n...\n").strip()
