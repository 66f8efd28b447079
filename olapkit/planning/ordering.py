"""The last step of a plan's SQL: the order of rows, and the names of columns."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise

from sqlglot import exp

from olapkit.layout.tables import column
from olapkit.planning import star
from olapkit.planning.bound import when
from olapkit.planning.plan import Plan, Sort
from olapkit.planning.star import named

RESULT = "_result"


def by(sort: Sort, table: str | None = None) -> exp.Ordered:
    return _ordered(column(f"{'k' if sort.is_key else 'v'}{sort.position}", table), sort.descending)


def _ordered(tree: exp.Expr, descending: bool = False) -> exp.Ordered:
    return exp.Ordered(this=tree, desc=descending or None, nulls_first=False)


def finish(plan: Plan, cells: exp.Query, spread: bool) -> exp.Select:
    """Sort and name the rows of all layers."""
    order = _Order(plan)
    down, across = order.down(), order.across()
    source = star.subquery(cells, RESULT)
    if order.totals:
        source = star.subquery(star.select([exp.Star(), *order.totals], source), RESULT)
    columns = [named(column(f"k{at}"), name) for name, at in plan.headings]
    columns += [column("_grouping")] if plan.has_grouping else []
    columns += [column("_other")] if plan.has_other else []
    columns += [named(column(f"v{at}"), each.name) for at, each in enumerate(plan.measures)]
    if spread and plan.columns:
        place = exp.Window(this=exp.DenseRank(), order=exp.Order(expressions=order.across()))
        columns.append(named(exp.Sub(this=place, expression=exp.convert(1)), "_column"))
    query = star.select(columns, source)
    for layer in plan.layers:
        if layer.hidden:
            star.restrict(query, [column("_grouping", RESULT).neq(layer.grouping)])
    if down or across:
        query.set("order", exp.Order(expressions=[*down, *across]))
    if plan.limit is not None:
        query.set("limit", exp.Limit(expression=exp.convert(plan.limit)))
    return query


class _Order:
    """A total follows its members. Where a measure sorts, rows move with their own totals."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.count = plan, len(plan.rows) + len(plan.columns)
        self.totals: list[exp.Expr] = []

    def down(self) -> list[exp.Ordered]:
        plan, rows = self.plan, len(self.plan.rows)
        if not plan.nested:
            return self._among(range(rows)) if rows else []
        # Levels that have no subtotal between them sort as one.
        depths = sorted({rows - self._rolled_up(each.grouping) for each in plan.layers} | {0})
        found = []
        for first, stop in pairwise(depths):
            found += [_ordered(self._is_total(first)), *self._among(range(first, stop))]
        return found

    def across(self) -> list[exp.Ordered]:
        plan, found = self.plan, []
        for level in range(len(plan.rows), self.count):
            found += [_ordered(self._is_total(level))] if plan.nested else []
            found += [
                by(s, RESULT)
                for s in plan.order
                if s.is_key and s.position in plan.positions[level]
            ]
        return found

    def _among(self, levels: range) -> list[exp.Ordered]:
        """The order of rows that agree on all earlier levels."""
        plan = self.plan
        keys = {at for level in levels for at in plan.positions[level]}
        other = next((each for each in plan.layers if each.is_other), None)
        last = other is not None and levels.stop == len(plan.rows)
        found: list[exp.Ordered] = []
        if other and last:  # the rest comes last among the rows that it is the rest of
            found += [
                by(s, RESULT)
                for s in plan.order
                if s.is_key and s.position in keys and other.keys[s.position] is not None
            ]
            found.append(_ordered(column("_other", RESULT)))
        for sort in plan.order:
            if sort.is_key:
                found += [by(sort, RESULT)] if sort.position in keys else []
            elif levels.stop == self.count:
                found.append(by(sort, RESULT))
            else:
                found.append(_ordered(self._total(sort.position, levels.stop), sort.descending))
        totals = (
            [self._is_total(at) for at in levels] if plan.has_grouping and not plan.nested else []
        )
        return self._with_sets(found, levels) if totals else found

    def _with_sets(self, found: list[exp.Ordered], levels: range) -> list[exp.Ordered]:
        """Under explicit grouping sets, a level's total follows even its unknown member."""
        for level in levels:
            first = column(f"k{self.plan.positions[level][0]}", RESULT)
            found.insert(
                next(at for at, each in enumerate(found) if each.this == first),
                _ordered(self._is_total(level)),
            )
        return found

    def _rolled_up(self, grouping: int) -> int:
        return (grouping >> len(self.plan.columns)).bit_count()

    def _is_total(self, level: int) -> exp.Expr:
        bit = exp.convert(1 << (self.count - 1 - level))
        return exp.BitwiseAnd(this=column("_grouping", RESULT), expression=bit)

    def _total(self, value: int, depth: int) -> exp.Expr:
        """A value of the total over everything below the first `depth` levels of a row."""
        plan = self.plan
        wanted = column("_grouping", RESULT).eq((1 << (self.count - depth)) - 1)
        keys: Iterable[exp.Expr] = [
            *(column(f"k{at}") for level in range(depth) for at in plan.positions[level]),
            *(self._is_total(level) for level in range(depth)),
            *([column("_other")] if plan.has_other and depth == len(plan.rows) else []),
        ]
        total = exp.Max(this=when(wanted, column(f"v{value}")))
        name = f"t{len(self.totals)}"
        self.totals.append(named(exp.Window(this=total, partition_by=list(keys)), name))
        return column(name, RESULT)
