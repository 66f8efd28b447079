"""The schema of a mart: chosen cubes and columns, and only what can be said with them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Any

from sqlglot import exp

from olapkit.errors import OlapError
from olapkit.layout.levels import bind
from olapkit.layout.tables import picked_label
from olapkit.loading.feeds import level_texts
from olapkit.planning import terms
from olapkit.planning.measures import bind_measure
from olapkit.planning.names import Cube, Model
from olapkit.schema.document import from_plain
from olapkit.schema.model import Dimension, Fact, Role, Schema, Table, spelling
from olapkit.schema.parse import parse_schema

Column = tuple[str, str]
"""A table and the stored name of one of its columns."""

ORIGIN = "(the warehouse)"
"""What stands in a mart's schema for each source."""

_CARRIED = ("calendar", "clock", "parent", "description")


class Narrowing:
    """What a mart keeps of a warehouse.

    A table of which `columns` names anything keeps just that, and the keys that tie it to others.
    `omit` names columns, levels and whole roles to leave out.
    """

    def __init__(
        self, model: Model, cubes: Sequence[str], columns: Sequence[str], omit: Sequence[str]
    ) -> None:
        self.model = model
        self.cubes = list(dict.fromkeys(map(model.cube, cubes))) or list(model.cubes.values())
        self.roles = {
            cube.name: [role for role in cube.fact.roles.values() if not spelling(omit, role.name)]
            for cube in self.cubes
        }
        used = {role.dimension for roles in self.roles.values() for role in roles}
        self.tables: list[Table] = [d for d in model.schema.dimensions.values() if d.name in used]
        self.tables += [cube.fact for cube in self.cubes]
        self.kept = self._choose(columns, omit)

    def _choose(self, columns: Sequence[str], omit: Sequence[str]) -> set[Column]:
        needed = {column for table in self.tables for column in self._ties(table)}
        chosen = {column for name in columns for column in self._named(name, whole=True)}
        omitted: set[Column] = set()
        for name in omit:
            roles = [
                (c.fact, r)
                for c in self.cubes
                for r in c.fact.roles.values()
                if spelling([r.name], name)
            ]
            for fact, role in roles:
                self._check_spare(fact, role)
                omitted |= self._columns(fact, role.via) - needed
            omitted |= set() if roles else self._named(name, whole=False)
        narrowed = {table for table, _ in chosen}
        everything = {
            (table.name, column.name)
            for table in self.tables
            for column in self.model.tables[table.name].columns
        }
        unchosen = {column for column in everything - chosen if column[0] in narrowed}
        omitted |= self._copies(omitted)
        dropped = omitted | unchosen | (self._copies(unchosen - needed) - chosen)
        kept = (everything - dropped) | needed
        for table in self.tables:
            for join in reversed(table.joins):
                if self.keeps_join(table, join.name, kept):
                    kept |= self._columns(table, join.via)
        if tied := sorted(omitted & kept):
            cause = f"'{'.'.join(tied[0])}' cannot be left out: the mart's tables need it as a key."
            raise OlapError("needed-column", cause, "omit the whole dimension by its name.")
        return kept

    def keeps_join(self, table: Table, join: str, kept: set[Column] | None = None) -> bool:
        joined = (each for each in self.model.tables[table.name].columns if each.join == join)
        return any((table.name, each.name) in (kept or self.kept) for each in joined)

    def _check_spare(self, fact: Fact, role: Role) -> None:
        dimensions = (
            self.model.schema.dimensions[each.dimension] for each in self.roles[fact.name]
        )
        if self.model.schema.calendar_roles(fact)[:1] == [role] and any(
            d.history for d in dimensions
        ):
            cause = f"'{fact.name}' needs '{role.name}' to find the versions of its members."
            raise OlapError("needed-column", cause, "keep it.")

    def _columns(self, table: Table, texts: Iterable[str]) -> set[Column]:
        trees = (bind(text, self.model.tables[table.name]) for text in texts)
        return {(table.name, each.name) for tree in trees for each in tree.find_all(exp.Column)}

    def _level_columns(self, table: Table, levels: Iterable[str]) -> set[Column]:
        return self._columns(table, (t for name in levels for t in level_texts(table.levels[name])))

    def _ties(self, table: Table) -> set[Column]:
        """The columns without which a table's rows could not be found or placed."""
        if isinstance(table, Fact):
            found = set()
            for role in self.roles[table.name]:
                dimension = self.model.schema.dimensions[role.dimension]
                levels = (*dimension.ancestors(role.level), role.level) if role.level else ()
                found |= self._columns(table, role.via) | self._level_columns(dimension, levels)
            return found
        assert isinstance(table, Dimension)
        if table.is_generated:
            return {(table.name, each.name) for each in self.model.tables[table.name].columns}
        names = [table.parent, table.history and table.history.effective]
        units = table.calendar.units.values() if table.calendar else ()
        key = (f"{table.name}.{name}" for name in table.key)
        return self._columns(table, [*key, *filter(None, names)]) | self._level_columns(
            table, units
        )

    def _named(self, name: str, whole: bool) -> set[Column]:
        """The columns behind a name. A `whole` level comes with its key, sort and ancestors."""
        found: set[Column] = set()
        error = OlapError("unknown-level", f"'{name}' is not in the mart's cubes.", "leave it out.")
        for cube in self.cubes:
            measure = spelling(cube.fact.measures, name.removeprefix(f"{cube.name}."))
            if measure and whole:
                found |= self._measure_columns(cube, measure)
                continue
            try:
                level = cube.level(name)
            except OlapError as unknown:
                error = unknown
                continue
            if level.table == cube.name or level.table in cube.roles:
                table = cube.definition(level.table)
                if level.declared is None:
                    found.add((table.name, level.label.fields[0].tree.name))
                elif whole:
                    found |= self._level_columns(
                        table, (*table.ancestors(level.declared), level.declared)
                    )
                else:
                    found |= self._columns(table, [table.levels[level.declared].column])
        if not found and not any(
            spelling(cube.fact.measures, name) for cube in self.cubes if whole
        ):
            raise error
        return found

    def _copies(self, columns: set[Column]) -> set[Column]:
        """A dimension without a source repeats its facts' columns: the other ends of those."""
        found: set[Column] = set()
        for cube in self.cubes:
            for role in cube.fact.roles.values():
                dimension = self.model.schema.dimensions[role.dimension]
                for column in self.model.tables[dimension.name].columns:
                    twin = dimension.is_sourceless and cube.stored(cube.name).lookup(column.name)
                    pair = (
                        {(dimension.name, column.name), (cube.name, twin.name)} if twin else set()
                    )
                    found |= pair if pair & columns else set()
        return found

    def _measure_columns(self, cube: Cube, measure: str) -> set[Column]:
        found: set[Column] = set()
        for leaf in terms.aggregates(bind_measure(cube, measure)):
            for field in (field for value in leaf.part.expressions for field in value.fields):
                table = self.model.cubes[leaf.fact].definition(field.table)
                picked = {
                    picked_label(n): each.column for n, each in table.levels.items() if each.pick
                }
                stored = {each.name for each in self.model.tables[table.name].columns}
                for name in (column.name for column in field.tree.find_all(exp.Column)):
                    found |= {(table.name, name)} if name in stored else set()
                    found |= self._columns(table, [picked[name]] if name in picked else [])
        return found

    def document(self) -> dict[str, Any]:
        """The schema as plain data. It names none of the real sources, and no cleaning rule."""
        sections: dict[str, Any] = {"dimensions": {}, "facts": {}}
        for table in self.tables:
            section = "facts" if isinstance(table, Fact) else "dimensions"
            old = self.model.schema.document[section][table.name] or {}
            new = {key: old[key] for key in _CARRIED if key in old} | self._levels(table, old)
            if table.sources:
                new["source"] = ORIGIN
            if not (isinstance(table, Dimension) and table.is_generated):
                key = self._columns(table, (f"{table.name}.{name}" for name in table.key))
                new["key"] = list(table.key) if key <= self.kept else []
                new["joins"] = {
                    join.name: {"source": ORIGIN, "key": list(join.key), "via": list(join.via)}
                    for join in table.joins
                    if self.keeps_join(table, join.name)
                }
            if isinstance(table, Dimension) and table.history:
                new["history"] = {"effective": table.history.effective}
            if isinstance(table, Fact):
                new |= self._fact(table, old)
            sections[section][table.name] = new
        return sections

    def _has(self, name: str) -> bool:
        """Whether a role, level or column is in the mart."""
        names = [each.name for cube in self.cubes for each in (cube, *self.roles[cube.name])]
        if spelling(names, name):
            return True
        try:
            return self._named(name, whole=False) <= self.kept
        except OlapError:
            return False

    def _levels(self, table: Table, old: dict[str, Any]) -> dict[str, Any]:
        kept = [name for name in table.levels if self._level_columns(table, [name]) <= self.kept]
        levels: dict[str, Any] = {}
        given = old.get("levels") or []
        for item in given if isinstance(given, list) else [given]:
            levels |= item if isinstance(item, dict) else {item: None}
        hierarchies = {
            each.name: {"levels": names, "ragged": each.ragged}
            for each in table.hierarchies
            if each.name in (old.get("hierarchies") or {})
            and (names := [name for name in each.levels if name in kept])
        }
        return {
            "levels": {n: v for n, v in levels.items() if n in kept},
            "hierarchies": hierarchies,
        }

    def _fact(self, fact: Fact, old: dict[str, Any]) -> dict[str, Any]:
        roles: dict[str, Any] = {}
        for role in self.roles[fact.name]:
            roles[role.name] = {
                "dimension": role.dimension,
                "via": list(role.via),
                "level": role.level,
            }
            if bridge := role.bridge:
                names = {"key": bridge.key, "member": bridge.member, "weight": bridge.weight}
                roles[role.name]["bridge"] = {"source": ORIGIN, **names}
        measures = {
            name: {
                "sql": each.sql,
                "format": each.format,
                "description": each.description,
                "ignore": [n for n in each.ignore if self._has(n)],
            }
            for name, each in fact.measures.items()
            if self._measure_columns(self.model.cubes[fact.name], name) <= self.kept
        }
        # Cuboids that were chosen for the whole warehouse may name what the mart lacks.
        is_off = fact.materialize and fact.materialize.strategy == "none"
        return {
            "dimensions": roles,
            "measures": measures,
            "materialize": "none" if is_off else None,
        }


def fit_measures(model: Model) -> Schema:
    """A mart's schema without the measures that name a cube, role or measure which it lacks."""
    document = deepcopy(model.schema.document)
    for cube in model.cubes.values():
        for name in cube.fact.measures:
            try:
                bind_measure(cube, name)
            except OlapError:
                del document["facts"][cube.name]["measures"][name]
    return parse_schema(from_plain(document))
