"""Bayesian networks. pyAgrum searches for a structure, and does exact inference."""

from __future__ import annotations

import graphlib
import math
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, Place, require
from olapkit.mining.arrays import Codes, Floats
from olapkit.mining.classification.features import Members, as_matrix, members_of, normalized
from olapkit.mining.classification.settings import Settings
from olapkit.mining.columns import find_column
from olapkit.mining.methods import bad_value

_MOST_PARENTS = 3
_MOST_ENTRIES = 10_000_000


@dataclass(frozen=True)
class Network:
    """The variables are the features, then the target.

    A variable's table has an axis for each of its parents, and last its own.
    """

    members: Members
    parents: list[list[int]]
    tables: list[Floats]

    @classmethod
    def fit(
        cls, rows: pa.Table, y: Codes, target: str, classes: int, settings: Settings
    ) -> Network:
        """Each table is counted on the rows that have all of its variables."""
        members = members_of(rows)
        data = np.column_stack([np.nan_to_num(as_matrix(rows, members), nan=-1), y]).astype(int)
        sizes = [*(max(len(listed or ()), 1) for listed in members.values()), classes]
        names = [*members, target]
        arcs = _given(settings.structure, names) if settings.structure else _learned(data)
        parents = [sorted(a for a, b in arcs if b == child) for child in range(len(sizes))]
        tables = []
        for child, own in enumerate(parents):
            shape, family = [sizes[at] for at in (*own, child)], data[:, [*own, child]]
            if math.prod(shape) > _MOST_ENTRIES:
                cause = f"The table of '{names[child]}' would have {math.prod(shape):,} entries."
                raise OlapError("too-large", cause, "give it fewer parents.", Place("structure"))
            counts = np.full(shape, 1.0 if settings.smoothing is None else settings.smoothing)
            np.add.at(counts, tuple(family[(family >= 0).all(axis=1)].T), 1)
            tables.append(normalized(counts))
        return cls(members, parents, tables)

    def predict(self, rows: pa.Table) -> Floats:
        """A row with all of the target's Markov blanket needs only a product of table entries."""
        target = len(self.members)
        data = np.nan_to_num(as_matrix(rows, self.members), nan=-1).astype(int)
        logs, is_open = np.zeros((len(data), self.tables[-1].shape[-1])), np.zeros(len(data), bool)
        for child, own in enumerate(self.parents):
            if target in (family := [*own, child]):
                others = data[:, [at for at in family if at != target]]
                table = np.moveaxis(self.tables[child], family.index(target), -1)
                logs += np.log(np.maximum(table[tuple(others.T)], 1e-300))
                is_open |= (others < 0).any(axis=1)
        found = normalized(np.exp(logs - logs.max(axis=1, keepdims=True)))
        patterns, inverse = np.unique(data[is_open], axis=0, return_inverse=True)
        answers = []
        for pattern in patterns.tolist():
            answer = self.infer(target, {at: code for at, code in enumerate(pattern) if code >= 0})
            answers.append(self.infer(target, {}) if answer is None else answer)
        found[is_open] = np.array(answers).reshape(-1, found.shape[1])[inverse]
        return found

    def infer(self, variable: int, evidence: Mapping[int, int]) -> Floats | None:
        """A variable's distribution given the codes of others, or None if those cannot occur."""
        agrum = require("pyagrum", "mining")
        engine = agrum.VariableElimination(self._network)
        engine.setNumberOfThreads(1)
        try:
            engine.setEvidence({f"v{at}": code for at, code in evidence.items()})
            return np.array(engine.posterior(f"v{variable}").tolist())
        except agrum.GumException:
            return None

    @cached_property
    def _network(self) -> Any:
        agrum = require("pyagrum", "mining")
        network = agrum.BayesNet()
        for at, table in enumerate(self.tables):
            network.add(agrum.RangeVariable(f"v{at}", "", 0, table.shape[-1] - 1))
        for at, (own, table) in enumerate(zip(self.parents, self.tables, strict=True)):
            for parent in reversed(own):  # pyAgrum's first axis varies fastest
                network.addArc(f"v{parent}", f"v{at}")
            network.cpt(f"v{at}").fillWith(table.ravel().tolist())
        return network


def _given(structure: Sequence[str], names: list[str]) -> set[tuple[int, int]]:
    known = pa.table({name: [] for name in names})
    arcs: set[tuple[int, int]] = set()
    for text in structure:
        if "->" not in text:
            raise bad_value("structure", text, "write each arc as 'parent -> child'.")
        arcs.update(pairwise(names.index(find_column(known, n.strip())) for n in text.split("->")))
    order: graphlib.TopologicalSorter[str] = graphlib.TopologicalSorter()
    for parent, child in sorted(arcs):
        order.add(names[child], names[parent])
    try:
        order.prepare()
    except graphlib.CycleError as error:
        cause = f"The arcs form a cycle: {' -> '.join(error.args[1])}."
        raise OlapError("bad-value", cause, "remove one of them.", Place("structure")) from None
    return arcs


def _learned(data: Codes) -> set[tuple[int, int]]:
    """Hill climbing on the K2 score. The search alone takes a missing value for a category."""
    varied = [at for at, column in enumerate(data.T) if column.min() < column.max()]
    if len(varied) < 2:
        return set()
    with tempfile.TemporaryDirectory() as folder:
        path, header = Path(folder, "rows.csv"), ",".join(f"v{at}" for at in varied)
        np.savetxt(path, data[:, varied], "c%d", ",", header=header, comments="")
        learner = require("pyagrum", "mining").BNLearner(str(path))
        learner.setNumberOfThreads(1)
        learner.useGreedyHillClimbing()
        learner.useScoreK2()
        learner.setMaxIndegree(_MOST_PARENTS)
        return {(varied[parent], varied[child]) for parent, child in learner.learnDAG().arcs()}
