"""Categories as numbers: one-hot and ordinal coding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError
from olapkit.mining.columns import array, codes, is_number, replace, tally
from olapkit.mining.preparation.steps import Step, Training, Transform, expect

Coding = Literal["one-hot", "ordinal", "index"]
MOST_INDICATORS = 2_000_000_000


@dataclass(frozen=True)
class Encode(Step):
    """Code the columns that hold no numbers, or the named ones.

    `one-hot` makes a column for each of the `most` commonest categories. `index` numbers the
    categories from 0, and `ordinal` spreads them from 0 to 1. Their order is that of
    `categories`, or else of the values.
    """

    method: Coding = "one-hot"
    columns: Sequence[str] = ()
    categories: Sequence[str] = ()
    most: int = 100

    def check(self) -> None:
        expect(self.most >= 1, "most", self.most, "1 or more")
        once = len(set(self.categories)) == len(self.categories)
        expect(once, "categories", list(self.categories), "each category once")

    def fit(self, data: Training) -> list[Transform]:
        names = data.columns(self.columns, lambda kind: not is_number(kind))
        return [self._one(name, data.table[name]) for name in names]

    def _one(self, name: str, column: pa.ChunkedArray) -> Transform:
        found, counts = tally(column)
        given = [str(each) for each in self.categories]
        if self.method == "one-hot":
            commonest = sorted(np.argsort(-counts, kind="stable")[: self.most])
            return OneHot(name, given or [found[at] for at in commonest])
        if given and (unlisted := sorted(set(found) - set(given))):
            cause = f"'{name}' holds '{unlisted[0]}', which has no place among the categories."
            raise OlapError("bad-value", cause, "list every category, from lowest to highest.")
        return Ranks(name, given or found, self.method == "ordinal")


@dataclass(frozen=True)
class OneHot(Transform, kind="one-hot"):
    """Columns called `column=category`. A missing or unlisted value is 0 in all of them."""

    column: str
    categories: list[str]

    def apply(self, table: pa.Table) -> pa.Table:
        if table.num_rows * (len(self.categories) + table.num_columns) > MOST_INDICATORS:
            cause = f"One-hot coding of '{self.column}' would make over {MOST_INDICATORS:,} values."
            raise OlapError("too-large", cause, "lower 'most', or code it as an index.")
        narrow = np.min_scalar_type(-len(self.categories) - 1)
        found = codes(table[self.column], self.categories).astype(narrow)
        made = {
            f"{self.column}={category}": (found == at).view(np.int8)
            for at, category in enumerate(self.categories)
        }
        return replace(table, [self.column], made)

    def __str__(self) -> str:
        return f"{self.column}: a column for each of {_listed(self.categories, ', ')}"


@dataclass(frozen=True)
class Ranks(Transform, kind="ranks"):
    """Each category's position. A missing or unlisted value is NULL."""

    column: str
    categories: list[str]
    scaled: bool

    def apply(self, table: pa.Table) -> pa.Table:
        found = codes(table[self.column], self.categories)
        if self.scaled:
            made = array(np.where(found < 0, np.nan, found / max(len(self.categories) - 1, 1)))
        else:
            made = pa.array(found, mask=found < 0)
        return replace(table, [self.column], {self.column: made})

    def __str__(self) -> str:
        span = "from 0 to 1" if self.scaled else "numbered from 0"
        return f"{self.column}: {_listed(self.categories, ' < ')}, {span}"


def _listed(categories: Sequence[str], between: str) -> str:
    more = [f"... ({len(categories):,} in all)"] if len(categories) > 8 else []
    return between.join([*categories[:8], *more]) or "no categories"
