import duckdb
import pytest

import olapkit
from olapkit.errors import OlapError

BY = ["date.year", "date.month", "store.city", "sales.channel"]
USED = "Source: the iceberg cube"


@pytest.fixture
def stored(own_shop):
    own_shop.warehouse.materialize(strategy="iceberg", by=BY, min_support=10)
    return own_shop


def test_it_answers_at_its_own_grain_under_a_having_that_implies_its_support(stored):
    cube = stored.cube.measures("revenue", "average", "spread", "last_day")
    frequent = cube.having("count >= 10")
    for query in [
        frequent,
        frequent.by("store.city"),
        frequent.by("date.month", "sales.channel").order_by("revenue desc").limit(3),
        frequent.by("sales.channel").slice("store.state", "OR"),
        frequent.by("date.year").slice("store.city", ("OR", "Portland")),
        frequent.by("store.state").dice({"store.state": ["OR", None]}),
        cube.by("store.state").having("revenue > 0 and 9 < count(*)"),
    ]:
        assert USED in query.explain()
        assert stored.rows(query) == stored.rows(query.without_cuboids())
    assert stored.rows(frequent.by("store.city")) == stored.sql(
        ["state, city, sum(price * units), avg(price), stddev(kilos), max(sold_on)"],
        "group by all having count(*) >= 10",
    )


def test_it_says_why_it_does_not_answer(stored):
    cube = stored.cube.measures("sold").by("sales.channel")
    frequent = cube.having("count >= 10")
    for query, reason in [
        (cube, "under 10 facts"),
        (cube.having("count >= 9"), "under 10 facts"),
        (cube.having("count >= 10 or sold > 5"), "under 10 facts"),
        (cube.having("not count >= 10"), "under 10 facts"),
        (cube.having("count < 10"), "under 10 facts"),
        (cube.having("priced = 0"), "under 10 facts"),
        (frequent.dice({"store.state": ["OR", "ME"]}), "rolled up over store.state"),
        (frequent.slice("store.city", "Portland"), "rolled up over store.city"),
        (frequent.by("sales.gift"), "lacks sales.gift"),
        (frequent.measures("middle"), "does not store"),
    ]:
        assert USED not in query.explain()
        assert reason in query.explain()


def test_totals_and_shares_count_the_facts_of_rare_cells(stored):
    query = stored.cube.measures("sold").by("date.month", "store.city").having("count >= 10")
    for each in (query.totals(), query.measures("share(sold)"), query.top(1, other=True)):
        assert stored.rows(each) == stored.rows(each.without_cuboids())


def test_loads_lift_cells_over_the_threshold(stored):
    query = stored.cube.measures("sold").by("store.city", "sales.channel").having("count >= 10")
    for load in (lambda: stored.load_sales(1), stored.load_late_store):
        load()
        assert USED in query.explain()
        assert stored.rows(query) == stored.sql(
            ["state, city, channel, sum(units)"], "group by all having count(*) >= 10"
        )
    assert stored.warehouse.verify()


def test_a_named_distinct_count_is_stored(own_shop):
    settings = {"by": ["store.city"], "measures": ["buyers"], "min_support": 70}
    own_shop.warehouse.materialize(strategy="iceberg", **settings)
    query = own_shop.cube.measures("buyers").by("store.state").having("count > 80")
    assert USED in query.explain()
    assert own_shop.rows(query) == own_shop.sql(
        ["state, count(distinct buyer)"], "group by all having count(*) > 80"
    )


def verified_without(shop, cells):
    shop.warehouse.close()
    with duckdb.connect(shop.path) as connection:
        [(table,)] = connection.sql(
            "select schema_name || '.' || table_name from duckdb_tables() "
            "where table_name like '%iceberg'"
        ).fetchall()
        connection.execute(f"delete from {table} where {cells.format(table=table)}")
    return olapkit.open(shop.path).verify()


def test_verify_finds_a_missing_cell(stored):
    assert "1 of" in str(verified_without(stored, "rowid = 5"))


@pytest.mark.parametrize(
    "cells",
    [
        "kept = (select min(kept) from {table})",
        "kept = (select max(kept) from {table})",
        "kept & 1 = 0",
        "kept & 8 = 0",
        "true",
    ],
    ids=["finest", "apex", "with the channel", "with the month", "all"],
)
def test_verify_finds_groupings_that_are_missing_whole(stored, cells):
    assert not verified_without(stored, cells)


@pytest.mark.parametrize("support", [1, 100, 1000])
def test_verify_accepts_groupings_without_a_frequent_cell(own_shop, support):
    own_shop.warehouse.materialize(strategy="iceberg", by=BY, min_support=support)
    assert own_shop.warehouse.verify()


def test_the_support_is_required(own_shop):
    with pytest.raises(OlapError, match="--min-support"):
        own_shop.warehouse.materialize(strategy="iceberg", by=BY)
