"""Writes the clusters or predicted classes of rows back as a level."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import OlapError, Place
from olapkit.mining.reading import cube_of, has_cells, level_of, no_data, read


def owners_of(q: Query, save_level: str | None, of: Sequence[str]) -> list[str]:
    """The levels whose members get the new level: the first dimension's, or the fact's key."""
    if of or not save_level:
        return list(of)
    shown = q.shape.rows or q.shape.levels
    levels = [found for each in shown if (found := level_of(q, each.name))]
    own = [each.name for each in levels if each.table == levels[0].table]
    if not (owners := own if has_cells(q) else list(cube_of(q).fact.key)):
        cause = "These rows have no key, so a level cannot tell which label is whose."
        raise OlapError("bad-value", cause, "name a level or column as 'of'.", Place("save_level"))
    return owners


class Electorate:
    """The members of `owners` under a query's filter. Their rows vote for their labels.

    A row names its member by a column for each owner, as `reading` spells them, or with
    `by_path` by a column for each level of the `path`.
    """

    def __init__(self, q: Query, owners: Sequence[str], *, by_path: bool = False) -> None:
        listed = q.filter_only().by(*owners).measures(facts="count(*)")
        self.warehouse = q.warehouse
        self.path = [level.name for level in listed.shape.levels]
        self.members = listed.to_arrow().select(self.path)
        spelled = {f"k{at}": text for at, text in enumerate(owners)}
        self.names = self.members if by_path else read(listed, spelled)

    def save(
        self, name: str, voters: Sequence[Any], choices: Any, replace: bool, labels: Any = None
    ) -> str:
        """Give each member its rows' commonest choice, and return the level's full name.

        A choice is a label, or with `labels` a place among them.
        """
        keys = [f"k{at}" for at in range(len(voters))]
        same = " AND ".join(f"r.{key} IS NOT DISTINCT FROM m.{key}" for key in keys)
        won = self.warehouse.select(
            "SELECT place, first(choice ORDER BY total DESC, choice) AS choice FROM ("
            f"SELECT place, choice, count(*) AS total FROM r JOIN m ON {same} "
            "WHERE choice IS NOT NULL GROUP BY place, choice) GROUP BY place",
            r=pa.table([*voters, choices], names=[*keys, "choice"]),
            m=pa.table([*self.names.columns, np.arange(len(self.names))], names=[*keys, "place"]),
        ).to_arrow()
        if not len(won):
            raise no_data("No member has a label to save.")
        chosen = won["choice"] if labels is None else labels.take(won["choice"])
        pairs = self.members.take(won["place"]).append_column("_label", chosen)
        return self.warehouse.save_level(name, self.path, pairs, replace=replace)
