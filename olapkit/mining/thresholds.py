"""Thresholds are inclusive and exact: a share is a fraction, and is compared on counts."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from typing import TypeAlias

from olapkit.mining.methods import bad_value

Support: TypeAlias = int | float | str
"""A count if it is an integer, and a share if it is a fraction or a percentage."""
Share: TypeAlias = float | str
"""From 0 to 1, as `0.75`, `"75%"` or `"3/4"`."""

_SHARE = re.compile(r"(\d+/\d+|(?:\d+\.?\d*|\.\d+)(?:e-?\d{1,3})?)\s*(%?)", re.ASCII)


def least_count(support: Support, total: int, name: str = "min_support") -> int:
    """The smallest count, 1 or more, that reaches a support among `total` things.

    >>> least_count(0.07, 100), least_count("50%", 5), least_count(3, 100), least_count(1.0, 8)
    (7, 3, 3, 8)
    """
    text = str(support).strip()
    is_count = text.isdecimal() and len(text) < 19
    value = int(text) if is_count else _fraction(support)
    if not value:
        raise bad_value(name, support, "give a count such as 20, or a share such as 0.01 or 1%.")
    return max(1, math.ceil(value if is_count else value * total))


def share(value: Share, name: str) -> Fraction:
    """A share as an exact fraction: 0.1 is one tenth, and the float `2 / 3` is two thirds."""
    fraction = _fraction(value)
    if fraction is None:
        raise bad_value(name, value, "give a share from 0 to 1, such as 0.6, 60% or 2/3.")
    return fraction


def held_out_share(value: Share) -> Fraction:
    """A `test_share`, which has to leave rows on both sides."""
    if not 0 < (fraction := share(value, "test_share")) < 1:
        raise bad_value("test_share", value, "give a share above 0 and below 1.")
    return fraction


def _fraction(value: Support) -> Fraction | None:
    match = _SHARE.fullmatch(str(value).strip())
    if not match or len(match[1]) > 40 or re.search(r"/0+$", match[1]):
        return None
    exact = Fraction(match[1]) / (100 if match[2] else 1)
    if exact > 1:
        return None
    simple = exact.limit_denominator(10**6)
    return simple if float(simple) == float(exact) else exact
