"""Finds the words, such as R's NA, that a file writes where it has no value."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from olapkit.layout.tables import quote
from olapkit.loading.sources.columns import TEXT, literal
from olapkit.loading.sources.raw import Scratch

_GAPS = {"na", "n/a", "#n/a", "nan", "null", "none", "nil", "-", "--", "?", ".", "\\n"}
_PLACES = re.compile("(?i)country|region|continent|market|territory|area|geo")


def find_gaps(
    scratch: Scratch, select: str, columns: Mapping[str, str], strays: Mapping[str, Sequence[str]]
) -> dict[str, list[str]]:
    """The codes for a missing value that each column has.

    Only a word among numbers or dates is known to be one. It is then one in text too, except where
    it could be a member: among short codes or places, NA is Namibia or North America.
    """
    found = {
        name: list(words)
        for name, words in strays.items()
        if all(word.lower() in _GAPS for word in words)
    }
    codes = ", ".join(map(literal, sorted({code for each in found.values() for code in each})))
    texts = [name for name, type_ in columns.items() if type_ == TEXT and name not in found]
    if not codes or not texts:
        return found
    facts = ", ".join(
        f"list(DISTINCT {c}) FILTER ({c} IN ({codes})),"
        f" avg(regexp_full_match({c}, '[A-Z][A-Za-z]|[A-Z]{{3,4}}')::INT)"
        f" FILTER ({c} NOT IN ({codes}))"
        for c in map(quote, texts)
    )
    [row] = scratch.rows(f"SELECT {facts} FROM ({select})")
    for name, held, short_share in zip(texts, row[::2], row[1::2], strict=True):
        may_be_member = (short_share or 0) >= 0.5 or _PLACES.search(name)
        if own := sorted(c for c in held or () if not (may_be_member and re.match(r"\w\w$", c))):
            found[name] = own
    return {name: found[name] for name in columns if name in found}
