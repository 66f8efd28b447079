"""How a fact's columns refer to the rows of a dimension."""

from __future__ import annotations

from collections.abc import Mapping

from sqlglot import exp

from olapkit.errors import OlapError
from olapkit.layout import calendars
from olapkit.layout.levels import bind, level_sql
from olapkit.layout.tables import StoredTable, column
from olapkit.schema.model import Fact, Role, Schema

Tables = Mapping[str, StoredTable]


def key_pairs(
    schema: Schema, tables: Tables, fact: Fact, role: Role
) -> list[tuple[exp.Expr, exp.Expr]]:
    """What must be equal for a fact to belong to a member: (the fact's side, the dimension's).

    The tables go by the names of the fact and the role. The role has no bridge.
    """
    dimension = schema.dimensions[role.dimension]
    stored = tables[dimension.name]
    via = [tables[fact.name].require(each) for each in role.via]
    values = [column(each.name, fact.name) for each in via]
    if dimension.calendar and calendars.is_temporal(via[0].type):
        day = calendars.day_of(values[0], via[0].type, dimension.zone)
        return [(day, day_column(schema, tables, role))]
    if role.level:
        levels = (*dimension.ancestors(role.level), role.level)
        if len(via) > len(levels):
            cause = f"'{role.name}' has more columns in 'via' than '{role.level}' has levels."
            raise OlapError("key-mismatch", cause, f"give at most {len(levels)}.", role.place)
        sqls = [level_sql(dimension, stored, dimension.levels[each], role.name) for each in levels]
        return list(zip(values, [sql.key or sql.label for sql in sqls[-len(via) :]], strict=True))
    keys = [column(stored.require(f"{stored.name}.{k}").name, role.name) for k in dimension.key]
    if dimension.is_generated:
        return [(calendars.generated_key(dimension, values[0], via[0].type), keys[0])]
    return list(zip(values, keys, strict=True))


def day_column(schema: Schema, tables: Tables, role: Role) -> exp.Expr:
    """The date in each row of a calendar."""
    dimension = schema.dimensions[role.dimension]
    if dimension.calendar is None or dimension.is_generated:
        return column("day", role.name)
    level = dimension.levels[dimension.calendar.units["day"]]
    return exp.cast(bind(level.column, tables[dimension.name], role.name), "date")


def fact_day(schema: Schema, tables: Tables, fact: Fact) -> exp.Expr | None:
    """A fact's main date: that of its first calendar role whose column is a date or timestamp."""
    for role in schema.calendar_roles(fact):
        via = tables[fact.name].require(role.via[0])
        if calendars.is_temporal(via.type):
            zone = schema.dimensions[role.dimension].zone
            return calendars.day_of(column(via.name, fact.name), via.type, zone)
    return None
