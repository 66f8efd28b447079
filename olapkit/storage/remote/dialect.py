"""How an engine spells what DuckDB means."""

from __future__ import annotations

from collections.abc import Mapping
from typing import ClassVar

import sqlglot
from sqlglot import exp


class Dialect:
    """The spellings that engines share. Each engine adds its own."""

    name: ClassVar[str]
    grammar: ClassVar[sqlglot.Dialect]

    types: ClassVar[Mapping[str, str]] = {
        "BOOLEAN": "boolean",
        **dict.fromkeys(["TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT"], "integer"),
        **dict.fromkeys(["BIGINT", "UINTEGER"], "bigint"),
        "UBIGINT": "decimal(20,0)",
        **dict.fromkeys(["HUGEINT", "UHUGEINT"], "decimal(38,0)"),
        "FLOAT": "real",
        "DOUBLE": "double precision",
        "DATE": "date",
        "TIME": "time(6)",
        **dict.fromkeys(["TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS"], "timestamp(6)"),
        "TIMESTAMP WITH TIME ZONE": "timestamp(6) with time zone",
        "UUID": "uuid",
    }

    def type_for(self, duckdb_type: str) -> str | None:
        is_decimal = duckdb_type.startswith("DECIMAL(") and duckdb_type.endswith(")")
        return duckdb_type.lower() if is_decimal else self.types.get(duckdb_type)

    def quote(self, name: str) -> str:
        return self.grammar.generate(exp.Identifier(this=name, quoted=True), copy=False)

    def text(self, value: str) -> str:
        return self.grammar.generate(exp.Literal.string(value), copy=False)
