"""What a statement reads, and which of its queries make many rows few."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

from sqlglot import exp

from olapkit.layout import tables as layout
from olapkit.storage.remote.blocks import aggregates, folded, own_nodes
from olapkit.storage.remote.placement import Placed, TableKey


class Reading:
    """A statement's `root`, and all of its named `steps` under names that hide nothing.

    So any query in it can run alone, given the steps that it reads.
    """

    def __init__(
        self, tree: exp.Expr, placed: Mapping[TableKey, Placed], held: Collection[TableKey]
    ) -> None:
        self.placed, self._held = placed, held
        self._keys = {(folded(schema), folded(name)): (schema, name) for schema, name in placed}
        self.steps: dict[str, exp.Expr] = {}
        self._columns: dict[str, list[exp.Expr]] = {}
        self._recursive: set[str] = set()
        self._tables: dict[str, set[TableKey]] = {}
        self.root = tree.copy()
        self._lift(self.root, {})

    def key_of(self, node: exp.Expr) -> TableKey | None:
        if not isinstance(node, exp.Table) or self.step_of(node):
            return None
        return self._keys.get((folded(node.db) or "main", folded(node.name)))

    def step_of(self, node: exp.Expr) -> str | None:
        step: str | None = node.meta.get("step") if isinstance(node, exp.Table) else None
        return step

    def tables(self, tree: exp.Expr) -> set[TableKey]:
        """The placed tables that a tree reads, also through steps."""
        found: set[TableKey] = set()
        for node in tree.find_all(exp.Table):
            if step := self.step_of(node):
                if step not in self._tables:
                    self._tables[step] = set()
                    self._tables[step] = self.tables(self.steps[step])
                found |= self._tables[step]
            elif key := self.key_of(node):
                found.add(key)
        return found

    def names_placed(self, tree: exp.Expr) -> bool:
        return bool(self.tables(tree))

    def is_remote(self, tree: exp.Expr) -> bool:
        return any(key not in self._held for key in self.tables(tree))

    def is_live(self, tree: exp.Expr) -> bool:
        return any(self.placed[key].live for key in self.tables(tree))

    def is_recursive(self, tree: exp.Expr) -> bool:
        return bool(self._recursive and self._recursive & set(self._needed(tree, self.steps)))

    def reads_rows(self, query: exp.Expr) -> bool:
        """Whether a query takes in as many rows as a table in the engine has."""
        for each in inputs(query):
            if (step := self.step_of(each)) and step not in self._recursive:
                each = self.steps[step]
            if key := self.key_of(each):
                if key not in self._held:
                    return True
            elif isinstance(each, exp.Query) and not self.reduces(each) and self.reads_rows(each):
                return True
        return False

    def reduces(self, query: exp.Expr) -> bool:
        if query.args.get("limit") or query.args.get("distinct"):
            return True
        if isinstance(query, exp.Subquery):
            return self.reduces(query.this)
        return is_grouped(query)

    def alone(self, query: exp.Expr, steps: Mapping[str, exp.Expr]) -> exp.Expr:
        """A copy of a query, with those of `steps` that it reads."""
        needed = self._needed(query, steps)
        query = query.copy()
        while isinstance(query, exp.Subquery) and not any(map(query.args.get, _MODIFIERS)):
            query = query.this.pop()
        if not isinstance(query, exp.Select | exp.SetOperation):
            query = exp.select("*").from_(exp.Subquery(this=_without_alias(query)), copy=False)
        ctes = [
            exp.CTE(
                this=steps[name].copy(),
                alias=exp.TableAlias(
                    this=layout.name(name), columns=[each.copy() for each in self._columns[name]]
                ),
            )
            for name in self.steps
            if name in needed
        ]
        recursive = bool(self._recursive & needed)
        query.set("with_", exp.With(expressions=ctes, recursive=recursive) if ctes else None)
        return query

    def _needed(self, query: exp.Expr, steps: Mapping[str, exp.Expr]) -> set[str]:
        needed: set[str] = set()
        pending = [query]
        while pending:
            for node in pending.pop().find_all(exp.Table):
                if (step := self.step_of(node)) and step not in needed:
                    needed.add(step)
                    pending.append(steps[step])
        return needed

    def column_names(self, step: str) -> list[str]:
        return [each.name for each in self._columns[step]]

    def _lift(self, query: exp.Expr, visible: Mapping[str, str]) -> None:
        if clause := query.args.get("with_"):
            query.set("with_", None)
            for cte in clause.expressions:
                name, body = f"_step{len(self._columns)}", cte.this.pop()
                self._columns[name] = cte.args["alias"].args.get("columns") or []
                after = {**visible, folded(cte.alias): name}
                self._lift(body, after if clause.args.get("recursive") else visible)
                self.steps[name], visible = body, after
                if any(self.step_of(each) == name for each in body.find_all(exp.Table)):
                    self._recursive.add(name)
        for node in list(own_nodes(query)):
            if isinstance(node, exp.Query) and node is not query:
                self._lift(node, visible)
            elif isinstance(node, exp.Table) and not node.db and folded(node.name) in visible:
                node.meta["step"] = visible[folded(node.name)]
                if not node.alias:
                    node.set("alias", exp.TableAlias(this=node.this))
                node.set("this", layout.name(node.meta["step"]))


_MODIFIERS = ("order", "limit", "offset")


def _without_alias(query: exp.Expr) -> exp.Expr:
    query.set("alias", None)
    return query


def inputs(query: exp.Expr) -> Iterator[exp.Expr]:
    """The tables and queries that stand directly in a query."""
    for node in own_nodes(query):
        if node is not query and isinstance(node, exp.Table | exp.Query):
            yield node


def is_grouped(query: exp.Expr) -> bool:
    return isinstance(query, exp.Select) and bool(
        query.args.get("group") or aggregates(query.expressions)
    )
