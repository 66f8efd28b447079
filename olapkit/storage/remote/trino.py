"""What is particular to Trino."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from typing import Any, ClassVar

import sqlalchemy
import sqlglot
from trino import exceptions

from olapkit.errors import OlapError, Place
from olapkit.storage.remote.dialect import Dialect
from olapkit.storage.remote.engine import Engine, Row

_CODES = {
    "USER_CANCELED": "cancelled",
    "NUMERIC_VALUE_OUT_OF_RANGE": "overflow",
    "PERMISSION_DENIED": "permission",
    "EXCEEDED_TIME_LIMIT": "time-limit",
    "INSUFFICIENT_RESOURCES": "out-of-memory",
    "USER_ERROR": "bad-sql",
}


class TrinoDialect(Dialect):
    name = "Trino"
    grammar = sqlglot.Dialect.get_or_raise("trino")
    types: ClassVar[Mapping[str, str]] = {
        **Dialect.types,
        "DOUBLE": "double",
        "VARCHAR": "varchar",
        "BLOB": "varbinary",
    }


class Trino(Engine):
    """`trino://user@host:port/catalog/schema`."""

    dialect = TrinoDialect()
    # The errors of the HTTP library are OSErrors.
    driver_errors = (exceptions.Error, exceptions.HttpError, OSError)

    def __init__(self, url: sqlalchemy.URL) -> None:
        self.catalog, _, schema = (url.database or "").lower().partition("/")
        if not self.catalog or not schema or "/" in schema:
            fix = "write trino://user@host:port/catalog/schema."
            raise OlapError("bad-url", "This URL names no catalog and schema.", fix, Place("trino"))
        pool = sqlalchemy.create_engine(
            url.set(drivername="trino", username=url.username or "olapkit"),
            max_overflow=-1,
            connect_args={"timezone": "UTC", "source": "olapkit"},
        )
        super().__init__(url, schema, pool)

    def table(self, name: str) -> str:
        return f"{self.quote(self.catalog)}.{super().table(name)}"

    def _stream(self, cursor: Any, sql: str) -> Generator[Row]:
        cursor.execute(sql)
        yield from iter(cursor.fetchone, None)

    def _cancel(self, cursor: Any) -> None:
        cursor.cancel()

    def _diagnose(self, error: BaseException) -> tuple[str, str]:
        if isinstance(error, exceptions.TrinoQueryError):
            code = _CODES.get(error.error_name or "") or _CODES.get(error.error_type or "")
            if "Query has been cancelled" in error.message:
                code = "cancelled"
            return code or "storage", f"Trino says: {error.message}"
        if isinstance(error, exceptions.TrinoAuthError) or "error 401" in str(error):
            return "login", f"Trino refused the login: {error}"
        return "connection", "Trino cannot be reached, or it closed the connection."
