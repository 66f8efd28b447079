"""Saved tables and levels last, and never give a stale answer."""

import duckdb
import pyarrow as pa
import pytest

import olapkit
from olapkit import OlapError
from olapkit.api.saved_levels import drop_level, save_level
from olapkit.api.saving import Saved, drop_table, save_table

SCHEMA = """
dimensions:
  store: {source: stores.csv, key: id, hierarchies: {place: [state, city]}}
facts:
  sales:
    source: sales.csv
    dimensions: {store: store}
    levels: [buyer]
    measures: {revenue: sum(amount)}
"""
SIZES = pa.table({"id": [1, 2], "size": ["small", "large"]})


@pytest.fixture
def build(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "schema.yaml").write_text(SCHEMA)
    (tmp_path / "stores.csv").write_text("id,state,city\n1,OR,Portland\n2,ME,Portland\n3,OR,Bend\n")
    (tmp_path / "sales.csv").write_text("store,buyer,amount\n1,a,1\n2,a,2\n3,b,4\n1,,8\n")
    (tmp_path / "more.csv").write_text("store,buyer,amount\n2,c,16\n")
    return lambda: olapkit.build("schema.yaml", "shop.duckdb")


def revenue(wh, level):
    q = wh.cube().measures("revenue").by(level)
    assert q.to_arrow() == q.without_cuboids().to_arrow()
    return {row[level]: row["revenue"] for row in q.to_arrow().to_pylist()}


def test_a_table_outlives_loads_and_builds_and_any_client_reads_it(build):
    wh = build()
    save_table(wh, "my sizes", SIZES)
    wh.load("sales", "more.csv")
    assert Saved(build(), "My Sizes").to_arrow() == SIZES
    with duckdb.connect("shop.duckdb", read_only=True) as client:
        assert client.sql('FROM saved."my sizes"').fetchall() == [(1, "small"), (2, "large")]


def test_a_table_is_overwritten_only_on_request(build):
    wh = build()
    save_table(wh, "sizes", SIZES)
    with pytest.raises(OlapError, match="name-taken"):
        save_table(wh, "SIZES", SIZES.slice(1))
    save_table(wh, "sizes", SIZES.slice(1), replace=True)
    assert Saved(wh, "sizes").to_arrow() == SIZES.slice(1)
    drop_table(wh, "sizes")
    with pytest.raises(OlapError, match="unknown-table"):
        Saved(wh, "sizes")


def test_levels_outlive_loads_and_builds(build):
    wh = build()
    assert save_level(wh, "size", "store.id", SIZES) == "store.size"
    save_level(wh, "kind", "sales.buyer", pa.table({"buyer": ["a", "b"], "kind": [0, 1]}))
    wh.load("sales", "more.csv")
    wh = build()
    assert revenue(wh, "store.size") == {"small": 9, "large": 18, None: 4}
    assert revenue(wh, "sales.kind") == {0: 3, 1: 4, None: 24}
    small = wh.cube().slice("store.size", "small")
    assert small.drill_through("amount").to_arrow()["amount"].to_pylist() == [1, 8]
    totals = wh.cube().by("store.size").pivot("kind").totals().to_arrow()
    assert totals["revenue"][-1].as_py() == 31
    with duckdb.connect("shop.duckdb", read_only=True) as client:
        assert len(client.sql(wh.cube().by("store.size").to_sql()).fetchall()) == 3


def test_cuboids_follow_a_level_that_is_replaced_or_dropped(build):
    wh = build()
    save_level(wh, "size", "store.id", SIZES)
    wh.materialize(strategy="full", by=["store.size"])
    assert revenue(wh, "store.size") == {"small": 9, "large": 2, None: 4}
    save_level(wh, "size", "store.id", pa.table({"id": [3], "size": ["tiny"]}), replace=True)
    assert revenue(wh, "store.size") == {"tiny": 4, None: 11}
    drop_level(wh, "store.size")
    with pytest.raises(OlapError, match="unknown-level"):
        revenue(build(), "store.size")


def test_members_with_one_label_are_named_by_their_path(build):
    wh = build()
    pairs = pa.table({"state": ["OR", "ME"], "city": ["Portland"] * 2, "coast": ["W", "E"]})
    with pytest.raises(OlapError, match="several labels"):
        save_level(wh, "coast", "store.city", pairs.drop_columns("state"))
    with pytest.raises(OlapError, match="is not in 'store'"):
        save_level(wh, "coast", "store.city", pa.table({"city": ["Salem"], "coast": ["W"]}))
    with pytest.raises(OlapError, match="name-taken"):
        save_level(wh, "city", "store.id", SIZES, replace=True)
    save_level(wh, "coast", ["store.state", "store.city"], pairs)
    assert revenue(wh, "store.coast") == {"W": 9, "E": 2, None: 4}


def test_a_mart_leaves_saved_levels_behind(build):
    wh = build()
    save_level(wh, "size", "store.id", SIZES)
    wh.mart("mart.duckdb")
    assert "size" not in olapkit.open("mart.duckdb").schema.dimensions["store"].levels
