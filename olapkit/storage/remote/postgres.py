"""What is particular to PostgreSQL."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar

import psycopg
import sqlalchemy
import sqlglot
from psycopg.pq import TransactionStatus

from olapkit.storage.remote.dialect import Dialect
from olapkit.storage.remote.engine import Engine, Row

# Whatever the server's or the user's defaults are, answers must not depend on them.
_SETTINGS = """
    SET TimeZone = 'UTC'; SET DateStyle = 'ISO, YMD'; SET standard_conforming_strings = on;
    SET extra_float_digits = 3; SET jit = off
"""
_CODES = {
    "57014": "cancelled",
    "22003": "overflow",
    "42501": "permission",
    "53200": "out-of-memory",
    "08": "connection",
    "57": "connection",
    "28": "login",
    "53": "storage",
    "58": "storage",
}


class PostgresDialect(Dialect):
    name = "PostgreSQL"
    grammar = sqlglot.Dialect.get_or_raise("postgres")
    types: ClassVar[Mapping[str, str]] = {**Dialect.types, "VARCHAR": "text", "BLOB": "bytea"}


class Postgres(Engine):
    """`postgresql://user:password@host:port/database`, with `?schema=` unless it is `olapkit`."""

    dialect = PostgresDialect()
    driver_errors = (psycopg.Error,)

    def __init__(self, url: sqlalchemy.URL) -> None:
        defaults = {"connect_timeout": "10", "application_name": "olapkit"}
        target = url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
        pool = sqlalchemy.create_engine(
            target.difference_update_query(["schema"]),
            isolation_level="AUTOCOMMIT",
            max_overflow=-1,
            use_native_hstore=False,
            connect_args={"client_encoding": "utf8", "prepare_threshold": None},
        )
        sqlalchemy.event.listen(pool, "connect", lambda opened, _: opened.execute(_SETTINGS))
        super().__init__(url, url.normalized_query.get("schema", ["olapkit"])[-1], pool)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        with self.session() as connection:
            if not self._is_idle(connection):
                yield
                return
            with connection.transaction():
                connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
                yield

    def _stream(self, cursor: Any, sql: str) -> Generator[Row]:
        # A declared cursor would keep the server from planning in parallel.
        size = 2048 if psycopg.capabilities.has_stream_chunked() else 1
        rows: Generator[Row] = cursor.stream(sql, binary=True, size=size)
        return rows

    def _cancel(self, cursor: Any) -> None:
        if cursor.connection.info.transaction_status == TransactionStatus.ACTIVE:
            cursor.connection.cancel_safe(timeout=5)

    def _is_idle(self, connection: Any) -> bool:
        return bool(connection.info.transaction_status == TransactionStatus.IDLE)

    def _diagnose(self, error: BaseException) -> tuple[str, str]:
        assert isinstance(error, psycopg.Error)
        said = error.diag.message_primary or str(error).partition("\n")[0]
        state = error.sqlstate or ""
        code = _CODES.get(state) or _CODES.get(state[:2], "bad-sql")
        if not state and isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
            code = "login" if "password" in said or "authentication" in said else "connection"
            said = said.rpartition("failed: ")[2].removeprefix("FATAL:").strip()
        if code == "cancelled" and "timeout" in said:
            code = "time-limit"
        leads = {"login": "refused the login", "connection": "cannot be reached"}
        return code, f"PostgreSQL {leads.get(code, 'says')}: {said}"
