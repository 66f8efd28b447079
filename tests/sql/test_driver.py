from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pandas as pd
import polars as pl
import pytest
import sqlalchemy as sa

from olapkit import OlapError, dbapi

BY_REGION = "SELECT store.region, revenue, customers FROM sales GROUP BY ALL"


@pytest.fixture(scope="module")
def by_region(plain):
    sql = "SELECT region, sum(amount), count(DISTINCT customer_id) FROM f GROUP BY 1 ORDER BY 1"
    return plain.sql(sql).fetchall()


@pytest.fixture
def connection(retail):
    with dbapi.connect(retail) as opened:
        yield opened


@pytest.fixture(scope="module")
def engine(retail_file):
    return sa.create_engine(f"olapkit:///{retail_file}?log_usage=off&array_memory=0")


def test_a_cursor_fetches_and_describes(connection, by_region):
    cursor = connection.cursor().execute(BY_REGION)
    assert [each[0] for each in cursor.description] == ["store.region", "revenue", "customers"]
    assert [each[1] for each in cursor.description] == [dbapi.STRING, dbapi.NUMBER, dbapi.NUMBER]
    assert {len(each) for each in cursor.description} == {7}
    assert [cursor.fetchone(), *cursor.fetchmany(), *cursor.fetchmany(0), *cursor] == by_region
    assert (cursor.fetchone(), cursor.fetchall()) == (None, [])


def test_two_cursors_stream_side_by_side(connection, plain):
    first, second = (connection.cursor().execute("SELECT quantity FROM sales") for _ in range(2))
    rows = [*first.fetchmany(10), *second.fetchall(), *first.fetchall()]
    assert [(sum(n for (n,) in rows),)] == plain.sql("SELECT 2 * sum(quantity) FROM f").fetchall()


def test_values_have_pythons_types(connection):
    values = (date(2024, 1, 1), timedelta(3, 5), None)
    assert connection.cursor().execute("SELECT ?, ?, ?", values).fetchall() == [values]


def test_errors_have_pep_249s_classes(connection, tmp_path):
    cursor = connection.cursor()
    cursor.execute("SELECT 1")
    with pytest.raises(dbapi.ProgrammingError, match="revenue") as caught:
        cursor.execute("SELECT revenu FROM sales")
    assert isinstance(caught.value, OlapError)
    with pytest.raises(dbapi.ProgrammingError, match="no result"):
        cursor.fetchall()
    with pytest.raises(dbapi.NotSupportedError):
        cursor.executemany("INSERT INTO store VALUES (?)", [[1]])
    with pytest.raises(dbapi.OperationalError):
        dbapi.connect(tmp_path / "missing.duckdb")
    connection.close()
    with pytest.raises(dbapi.InterfaceError):
        cursor.execute("SELECT 1")


@pytest.mark.filterwarnings("ignore:pandas only supports")
@pytest.mark.parametrize("through", ["connection", "engine"])
def test_pandas_and_polars_read(request, through, by_region):
    source = request.getfixturevalue(through)
    assert (
        list(pd.read_sql(BY_REGION, source, coerce_float=False).itertuples(index=False))
        == by_region
    )
    frame = pl.read_database(BY_REGION, source)
    assert frame.rows() == by_region
    assert frame.dtypes == [pl.String, pl.Decimal(38, 2), pl.Int64]


def test_pandas_reads_with_parameters_in_chunks_and_by_table(engine, by_region):
    statement = sa.text("SELECT customers FROM sales WHERE store.region = :r")
    assert (
        pd.read_sql(statement, engine, params={"r": by_region[0][0]}).iloc[0, 0] == by_region[0][2]
    )
    assert [len(each) for each in pd.read_sql(BY_REGION, engine, chunksize=3)] == [3, 1]
    assert pd.read_sql("store", engine)["region"].nunique() == len(by_region)


def test_reflection(engine):
    inspector = sa.inspect(engine)
    assert {"sales", "returns", "store", "date"} <= set(inspector.get_table_names())
    assert "sales__wide" in inspector.get_view_names()
    assert not inspector.has_table("nothing")
    columns = {each["name"]: each for each in inspector.get_columns("sales")}
    kinds = {
        name: str(columns[name]["type"]) for name in ("date.day", "channel", "revenue", "units")
    }
    assert kinds == {
        "date.day": "DATE",
        "channel": "VARCHAR",
        "revenue": "DECIMAL(38, 2)",
        "units": "BIGINT",
    }
    assert columns["revenue"]["comment"] == "After discounts"
    with pytest.raises(sa.exc.NoSuchTableError):
        sa.Table("nothing", sa.MetaData(), autoload_with=engine)


def test_every_reflected_column_can_be_selected(engine):
    tables = sa.MetaData()
    tables.reflect(engine, views=True)
    with engine.connect() as connection:
        for name in ("sales", "budget", "stock", "customer", "plan", "shipping__wide"):
            columns = tables.tables[name].c
            for is_measure in (True, False):
                chosen = [
                    each for each in columns if (each.info["kind"] == "measure") == is_measure
                ]
                assert not chosen or connection.execute(sa.select(*chosen).limit(1)).one()


def test_core_builds_queries(engine, plain):
    sales = sa.Table("sales", sa.MetaData(), autoload_with=engine)
    state, revenue = sales.c["store.state"], sa.func.sum(sales.c.revenue).label("revenue")
    inner = (
        sa.select(state, sales.c.channel, revenue, (sales.c.revenue / sales.c.units).label("each"))
        .where(sales.c["date.year"].in_([2024, 2025]), sales.c["date.day"] >= date(2024, 6, 1))
        .where(sales.c["store.city"].contains("o"), state.not_in([]))
        .group_by(state, sales.c.channel)
        .having(revenue > 1000)
    )
    expected = plain.sql("""
        SELECT state, channel, sum(amount) r, r / sum(quantity) FROM f
        WHERE sold_on >= '2024-06-01' AND city LIKE '%o%'
        GROUP BY 1, 2 HAVING r > 1000 ORDER BY r DESC
    """).fetchall()
    step = inner.cte()
    with engine.connect() as connection:
        rows = connection.execute(inner.order_by(revenue.desc()).offset(1)).all()
        assert [row[:3] for row in rows] == [row[:3] for row in expected[1:]]
        assert [float(row.each) for row in rows] == pytest.approx([row[3] for row in expected[1:]])
        best = sa.select(step.c["store.state"]).order_by(step.c.revenue.desc()).limit(1)
        assert connection.scalar(best) == expected[0][0]
        count = sa.select(sa.func.count()).select_from(inner.subquery())
        assert connection.scalar(count) == len(expected)
        with pytest.raises(sa.exc.ProgrammingError, match="aggregated already"):
            connection.execute(sa.select(sa.func.avg(sales.c.revenue)))


def test_an_engine_serves_many_threads(engine, by_region):
    def read(_):
        with engine.connect() as connection:
            return list(map(tuple, connection.exec_driver_sql(BY_REGION)))

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(read, range(12))) == [by_region] * 12


def test_core_matches_regular_expressions_in_the_default_schema(engine, plain):
    store = sa.Table("store", sa.MetaData(), schema="main", autoload_with=engine)
    tests = store.c.state.regexp_match("^[mo]", flags="i"), ~store.c.state.regexp_match("A")
    with engine.connect() as connection:
        found = connection.scalars(sa.select(store.c.store_id).where(*tests)).all()
    expected = plain.sql("SELECT store_id FROM stores WHERE state IN ('ME', 'MN', 'OR')").fetchall()
    assert {(each,) for each in found} == set(expected)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (sa.literal(5).bitwise_xor(3), 6),
        (sa.cast("1.23456", sa.Numeric), Decimal("1.23456")),
        (
            sa.cast(sa.literal("2020-01-01 02:00:00+02"), sa.TIMESTAMP(timezone=True)),
            datetime(2020, 1, 1, tzinfo=UTC),
        ),
        (sa.literal(datetime(2020, 1, 31)) + timedelta(1), datetime(2020, 2, 1)),
        (sa.literal(datetime(2020, 1, 31)) - datetime(2020, 1, 1), timedelta(30)),
        (sa.cast(sa.literal("2 hours"), sa.Interval), timedelta(hours=2)),
        (sa.literal("aA").regexp_replace("a", "b", flags="gi"), "bb"),
        (sa.func.aggregate_strings(sa.literal("a"), ","), "a"),
        (sa.try_cast(sa.literal("a"), sa.Integer), None),
    ],
)
def test_core_expressions_mean_what_sqlalchemy_says(engine, value, expected):
    with engine.connect() as connection:
        assert connection.scalar(sa.select(value)) == expected


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (f"'{10**45}'::bignum", str(10**45)),
        (f"'{2**128 - 1}'::uhugeint", str(2**128 - 1)),
        ("'0101'::bit", "0101"),
        ("['01'::bit]", "[01]"),
        ("12::variant", "12"),
        ("[to_hours(3000000)]", "['3000000:00:00']"),
        ("'10:00:00+02'::timetz", "10:00:00+02"),
        ("'POINT (1 2)'::geometry", "POINT (1 2)"),
        ("'BIT'::enum('BIT')", "BIT"),
    ],
)
def test_types_that_arrow_lacks_come_as_text(connection, value, expected):
    statement = f'SELECT n AS "a.b", {value} AS "a.b" FROM range(2) t(n) ORDER BY n DESC'
    cursor = connection.cursor().execute(statement)
    assert [each[:2] for each in cursor.description] == [("a.b", "BIGINT"), ("a.b", "VARCHAR")]
    assert cursor.fetchall() == [(1, expected), (0, expected)]


def test_an_endless_date_can_stand_in_a_list_or_a_struct(connection):
    cursor = connection.cursor().execute("SELECT [{'day': date 'infinity'}, null]")
    assert cursor.fetchall() == [([{"day": "infinity"}, None],)]
