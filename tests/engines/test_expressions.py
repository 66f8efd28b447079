"""The same SQL on the same awkward rows, in DuckDB alone and through each engine."""

import random
from contextlib import ExitStack, closing

import duckdb
import pytest

from olapkit.schema.expressions import DUCKDB, to_sql
from olapkit.storage.engine import Limits
from olapkit.storage.remote import federation, lookups
from olapkit.storage.remote.engine import connect
from olapkit.storage.remote.placement import Placed, PlacedColumn
from olapkit.storage.remote.snapshot import RemoteSnapshot
from tests.cube.checks import refused, rows
from tests.engines.servers import english_database, fresh_schema, statements_sent

TEXTS = ["", " ", "a", "A", "b", "B", "a ", "ab", "Z", "é", "É", "ß", "İ", "😀", "\uffee", "it's"]
TEXTS += ["a\\b", "50%", "a_b", ":x", "{0}", "?", "10", "9", "a\nb"]
NUMBERS = ["0", "0.5", "-0.5", "1", "1.5", "2.5", "-2.5", "0.1", "1000.25", "0.49999999999999994"]
COLUMNS = {
    "i": ("INTEGER", ["0", "1", "-1", "2", "7", "-7", "100"]),
    "n": ("BIGINT", ["3", "-2", "0", "5000000000", "-5000000001"]),
    "big": ("BIGINT", ["9223372036854775807", "9223372036854775806", "1"]),
    "d": ("DECIMAL(18,2)", ["0", "0.50", "-0.50", "2.50", "-7.25", "12345.67", "0.05"]),
    "e": ("DECIMAL(9,4)", ["0.0001", "1.2345", "-3.5000", "2.5000"]),
    "x": ("DOUBLE", NUMBERS),
    "y": ("DOUBLE", [*NUMBERS[:4], "nan", "inf", "-inf"]),
    "s": ("VARCHAR", TEXTS),
    "t": ("VARCHAR", TEXTS[:6]),
    "b": ("BOOLEAN", ["true", "false"]),
    "day": ("DATE", ["2020-02-29", "2021-01-03", "2019-12-30", "1969-12-31", "9999-12-30"]),
    "ts": (
        "TIMESTAMP",
        ["2020-02-29 23:59:59.999999", "2021-01-03 00:00:00", "1960-05-05 12:30:01"],
    ),
    "tz": ("TIMESTAMP WITH TIME ZONE", ["2021-03-14 09:30:00+00", "2020-12-31 23:30:00+00"]),
    "clock": ("TIME", ["00:00:00", "13:14:15.5"]),
    "u": ("UUID", ["00000000-0000-0000-0000-000000000001", "ffffffff-0000-0000-0000-000000000000"]),
}


def lines(text):
    return [each.strip() for line in text.strip().splitlines() for each in line.split(";")]


IN_THE_ENGINE = lines(r"""
    i; n; d; x; y; s; b; day; ts; tz; clock; u; NULL; 'a\b%'; 1.50; 1e3; current_date > day
    i + n; i * d; d * e; d - e; d * e * e; x * d; -d; -i; abs(d); abs(y); i + NULL; d + 1.005
    big::HUGEINT * n; d::DECIMAL(38,2) * 100000000000000000000; n::HUGEINT // 7
    i / 2; n / i; d / e; x / x; y / x; d / nullif(i, 0); 1 / y
    i // 2; n // nullif(i, 0); x // 2; d // 2; i % 2; n % nullif(i, 0); d % 0.3
    d::INTEGER; x::INTEGER; x::BIGINT; e::DECIMAL(9,2); d::DOUBLE; big::DOUBLE; b::INTEGER; i::BOOLEAN
    i::TEXT; d::TEXT; e::TEXT; day::TEXT; b::TEXT; u::TEXT; ts::DATE; tz::DATE; day::TIMESTAMP
    round(d); round(e, 2); round(d, 1); round(d, 4); round(x); ceil(d); floor(e); ceil(x); floor(y)
    sign(d); sign(y); sign(i); sqrt(y); sqrt(i); ln(y); ln(d); log(x); exp(y); exp(-x); exp(x)
    power(x, 2); power(x, 0.5); power(i, -1); isnan(y); isinf(y); isfinite(y); isfinite(x)
    s < t; s >= 'B'; s = t; s <> 'a'; s BETWEEN 'B' AND 'b'; i::TEXT < '9'; (s || t) > 'a'
    y > 1; y >= x; y = y; y <> y; y < y; y <= y; y IN (1, 'nan'::DOUBLE); nullif(y, 'nan')
    i = d; d = 2.5; d = '0.504'; day > '2020-02-29'; ts >= day; tz < '2021-01-01'; i = x; b = 'true'
    s IN ('a', 'it''s', NULL); i NOT IN (1, 2); d IN (0.5, 12345.67, 3); day IN ('2020-02-29'); i IN (n, 7)
    s IS NOT DISTINCT FROM t; i IS DISTINCT FROM n; y IS NOT DISTINCT FROM y; day IS NOT DISTINCT FROM ts
    s IS NULL; s IS NOT NULL; b IS TRUE; b IS NOT FALSE; NOT b; b AND i > 0; b OR i > 0
    coalesce(i, d); coalesce(s, 'none'); coalesce(day, '2000-01-01'); nullif(i, 1); nullif(i, d)
    least(i, n); greatest(d, x); least(s, t); greatest(y, 1); least(day, DATE '9999-12-31')
    CASE WHEN b THEN i WHEN i > 0 THEN d END; CASE i WHEN 1 THEN 'one' ELSE s END; if(b, 1, 2.5)
    s || t; length(s); strpos(s, 'b'); contains(s, t); starts_with(s, t); list_contains(['a', 'b'], s)
    s LIKE 'a%'; s LIKE 'a\b'; s NOT LIKE '_'; s LIKE t; s LIKE 'a_b'
    year(day); quarter(ts); month(tz); day(day); hour(ts); minute(ts); extract(HOUR FROM tz)
    dayofyear(day); isodow(day); dayofweek(day); weekofyear(day); epoch(ts); epoch(day)
    date_trunc('month', day); date_trunc('week', ts); date_trunc('hour', ts)
    day + 1; day - i * i; day - DATE '2020-01-01'; date_diff('day', day, ts::DATE)
    tz AT TIME ZONE 'America/Los_Angeles'; (tz AT TIME ZONE 'Asia/Tokyo')::DATE
""")
LOOKED_UP = lines(r"""
    upper(s); lower(s) = 'é'; trim(s); s ILIKE 'A%'; regexp_matches(s, '^\w+$'); s[2:]; concat(s, i, t)
    TRY_CAST(s AS INTEGER); x::TEXT; y::TEXT; ts::TEXT; x::DECIMAL(9,1); round(x, 1); x % 2; hash(i)
    strftime(day, '%Y-%m'); monthname(ts); day + INTERVAL 1 DAY; i & 3; md5(s); cbrt(y); s || i
""")
AGGREGATES = lines("""
    count(*); count(s); count(DISTINCT s); count(DISTINCT y); count_if(b); sum(b); sum(i); sum(big)
    sum(d); sum(x); sum(DISTINCT i); sum(d * e); avg(i); avg(d); avg(e); avg(x); avg(big)
    min(s); max(s); max(s || t); min(b); max(b); min(y); max(y); min(d); max(day); max(tz); min(clock)
    bool_and(b); bool_or(b); var_pop(x); variance(i); stddev(d); stddev_pop(x); median(x); median(i)
    quantile_cont(x, 0.3); sum(d) FILTER (WHERE b); avg(d) FILTER (WHERE s > 'a'); max(upper(s))
    median(x) FILTER (WHERE i > 99); max(y) FILTER (WHERE y < 1); sum(d) / count(*)
""")
WHOLLY_SENT = lines("""
    SELECT s FROM f ORDER BY s, id; SELECT id FROM f ORDER BY y DESC, s NULLS FIRST, id LIMIT 9 OFFSET 3
    SELECT DISTINCT t AS "T", b FROM f ORDER BY ALL; SELECT id FROM f ORDER BY u, id
    SELECT ID + 1 AS id, id AS j FROM (SELECT * FROM f ORDER BY s DESC, id) WHERE i > 0 LIMIT 20
    SELECT i + 1 AS k, sum(d) AS d, k * 2 FROM f WHERE k > 0 GROUP BY k HAVING d > 0 ORDER BY 2, 1
    SELECT t, b, grouping(t, b), count(*) FROM f GROUP BY ROLLUP (t, b) ORDER BY ALL
    SELECT t, b, count(*) FROM f GROUP BY GROUPING SETS ((t), (t, b), ()) ORDER BY ALL
    SELECT 1, NULL, 'a', count(*) FROM f GROUP BY 1, 2, 3; SELECT upper(t), count(*) FROM f GROUP BY ALL ORDER BY 1
    SELECT DISTINCT ON (t) t, id FROM f ORDER BY t, d DESC, id
    SELECT id, rank() OVER (PARTITION BY b ORDER BY s DESC), sum(d) OVER (ORDER BY id ROWS 2 PRECEDING) FROM f ORDER BY 1
    SELECT id FROM f QUALIFY row_number() OVER (PARTITION BY t ORDER BY s, id) < 3 ORDER BY 1
    SELECT a.id, z.id FROM f a JOIN f z ON a.s IS NOT DISTINCT FROM z.t AND a.id < 9 ORDER BY ALL
    SELECT a.id, concat(z.s, '.') FROM f a LEFT JOIN f z ON a.id = z.id + 70 ORDER BY ALL
    SELECT * EXCLUDE (v) FROM (SELECT id, s FROM f) JOIN (VALUES (1, 'x', 2.5), (2, NULL, 1)) l(id, v, w) USING (id) ORDER BY id
    SELECT id FROM f WHERE NOT EXISTS (SELECT 1 FROM (VALUES ('a'), (NULL)) l(k) WHERE k IS NOT DISTINCT FROM s) ORDER BY 1
    SELECT id FROM f WHERE i IN (SELECT n FROM f) AND d > (SELECT avg(e) FROM f) ORDER BY 1
    SELECT i FROM f UNION SELECT d FROM f UNION SELECT NULL ORDER BY 1; SELECT s FROM f EXCEPT SELECT t FROM f ORDER BY 1
    WITH f(k) AS (SELECT i FROM f), g AS (SELECT k, count(*) AS c FROM f GROUP BY 1) SELECT max(c) FROM g
""")
FINISHED_HERE = lines("""
    SELECT t, format('{:.1f}', sum(x)) FROM f GROUP BY t HAVING cbrt(count(*)) > 2 ORDER BY sum(d), t
    SELECT t, mad(x), geomean(e + 9), mode(s ORDER BY s), median(d) FROM f WHERE i > 0 GROUP BY 1 ORDER BY 1
    SELECT id, [i, n], day - ts FROM f WHERE b ORDER BY id LIMIT 5; SELECT geomean(id + 1) FROM f LIMIT 1
    SELECT id, list_transform([1, 2], v -> v + i) FROM f ORDER BY id
    SELECT a.id, z.id FROM f a FULL JOIN f z ON a.id = z.id + 70 ORDER BY ALL
    SELECT id, ntile(3) OVER (ORDER BY id) FROM f ORDER BY id LIMIT 50
    SELECT id, (SELECT mad(z.x) FROM f z WHERE z.t = f.t) FROM f ORDER BY id
    SELECT count(*) FROM f JOIN (SELECT t, mad(x) AS m FROM f GROUP BY t) USING (t) WHERE x > m
    WITH RECURSIVE r(k) AS (SELECT min(i) FROM f UNION ALL SELECT k + 5 FROM r WHERE k < 9) SELECT * FROM r ORDER BY k
    SELECT a.t, a.c, z.c FROM (SELECT t, count(*) c FROM f GROUP BY 1) a, (SELECT count(*) c FROM f) z ORDER BY 1
""")


@pytest.fixture(scope="module")
def alone():
    draw, connection = random.Random(1), duckdb.connect()
    typed = ", ".join(f'"{name}" {kind}' for name, (kind, _) in COLUMNS.items())
    connection.execute(f"SET TimeZone = 'UTC'; CREATE TABLE f (id INTEGER, {typed})")
    connection.executemany(
        f"INSERT INTO f VALUES (?{', ?' * len(COLUMNS)})",
        [[at, *(draw.choice([*each, None]) for _, each in COLUMNS.values())] for at in range(90)],
    )
    return connection


@pytest.fixture(scope="module", params=["postgres", "trino"])
def snapshot(request, alone):
    with ExitStack() as stack:
        address = stack.enter_context(english_database()) if request.param == "postgres" else None
        url = stack.enter_context(fresh_schema(request.param, address))
        engine = stack.enter_context(closing(connect(url)))
        stored = alone.table("f")
        columns = [PlacedColumn(n, str(t), f"{n}_") for n, t in zip(stored.columns, stored.types)]
        values = ", ".join(
            f"({', '.join(map(engine.dialect.literal, row, (c.type for c in columns)))})"
            for row in stored.project("COLUMNS(*)::VARCHAR").fetchall()
        )
        typed = (
            f"CAST({c.physical} AS {engine.type_for(c.type)}) AS {c.physical}" for c in columns
        )
        engine.execute(f"CREATE SCHEMA {engine.schema}")
        engine.execute(
            f"CREATE TABLE {engine.table('f')} AS SELECT {', '.join(typed)} "
            f"FROM (VALUES {values}) v ({', '.join(c.physical for c in columns)})"
        )
        placed = {("main", "f"): Placed(engine.table("f"), tuple(columns))}
        yield RemoteSnapshot(engine, None, (), placed, Limits())


def compare(snapshot, alone, select):
    """Check names, types, values and order, and return what the engine was sent."""
    tree = DUCKDB.parse(select)[0]
    expected = alone.sql(to_sql(tree)).to_arrow_table()
    with statements_sent(snapshot.engine) as sent:
        got = snapshot.read(tree).read_all()
    assert got.schema == expected.schema
    assert len(got) == len(expected)
    wrong = {
        name: (at, ours, theirs)
        for at, pair in enumerate(zip(rows(got), rows(expected), strict=True))
        for name, ours, theirs in zip(got.column_names, *pair, strict=True)
        if ours != (pytest.approx(theirs, 1e-12, nan_ok=True) if type(theirs) is float else theirs)
    }
    assert not wrong, wrong
    return sent


def some(snapshot, expressions):
    """One at a time, or in groups where each statement is slow."""
    size = 40 if snapshot.engine.name == "Trino" else 1
    return [", ".join(expressions[at : at + size]) for at in range(0, len(expressions), size)]


def test_listed_functions_mean_the_same_in_the_engine(snapshot, alone, subtests):
    for listed in some(snapshot, IN_THE_ENGINE):
        with subtests.test(listed):
            select = f"SELECT {listed} FROM f ORDER BY id"
            sent = compare(snapshot, alone, select)
            assert len(sent) == 1
            assert snapshot.translate(DUCKDB.parse(select)[0])


def test_other_functions_are_looked_up_and_the_rows_stay_in_the_engine(snapshot, alone, subtests):
    for listed in some(snapshot, LOOKED_UP):
        with subtests.test(listed):
            *lists, (last, _) = compare(snapshot, alone, f"SELECT {listed} FROM f ORDER BY id")
            assert lists
            assert "json" in last.lower()


@pytest.mark.parametrize("rest", ["GROUP BY t ORDER BY t", "WHERE id < 0"])
def test_aggregates_mean_the_same_in_the_engine(snapshot, alone, subtests, rest):
    for listed in some(snapshot, AGGREGATES):
        with subtests.test(listed):
            assert compare(snapshot, alone, f"SELECT {listed} FROM f {rest}")[-1][1] <= 7


@pytest.mark.parametrize("select", WHOLLY_SENT)
def test_a_query_runs_wholly_in_the_engine(snapshot, alone, select):
    compare(snapshot, alone, select)
    assert snapshot.translate(DUCKDB.parse(select)[0])


@pytest.mark.parametrize("select", FINISHED_HERE)
def test_what_the_engine_lacks_is_finished_here(snapshot, alone, select):
    compare(snapshot, alone, select)


def test_what_would_bring_too_many_rows_here_is_refused_by_name(snapshot, alone, monkeypatch):
    monkeypatch.setattr(federation, "MOST_ROWS", 30)
    monkeypatch.setattr(lookups, "MOST_VALUES", 30)
    with refused("not-on-engine", "mad(", snapshot.engine.name):
        snapshot.table("SELECT mad(x) FROM f")
    with refused("not-on-engine", "cbrt("):
        snapshot.table("SELECT count(*) FROM f WHERE cbrt(id) > 2")
    compare(snapshot, alone, "SELECT mad(x) FROM f WHERE id < 20")
    compare(snapshot, alone, "SELECT cbrt(id) FROM f ORDER BY id")


def test_a_placed_table_cannot_be_read_behind_the_engines_back(snapshot):
    with pytest.raises(duckdb.Error, match="on the server"):
        snapshot.connection.execute("SELECT count(*) FROM f").fetchall()
