"""A small, awkward star, and plain SQL over the rows that it was built from."""

from collections import Counter
from datetime import date, timedelta
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import olapkit

STORES = pa.table(
    {
        "store_id": [1, 2, 3, 4, 5, 6],
        "state": ["OR", "OR", "ME", "ME", None, "WA"],
        "city": ["Portland", "Salem", "Portland", None, "Salem", "Yakima"],
    }
)
MEASURES = {
    "revenue": "sum(price * units)",
    "sold": "sum(units)",
    "weight": "sum(kilos)",
    "priced": "count(price)",
    "average": "avg(price)",
    "cheapest": "min(price)",
    "last_day": "max(sold_on)",
    "spread": "stddev(kilos)",
    "web": "sum(units) filter (where channel = 'web')",
    "buyers": "count(distinct buyer)",
    "middle": "median(units)",
    "first_channel": "min(channel)",
}
"""Each is both olapkit's definition and plain SQL. The last three have no kernel."""
LEVELS = {
    "date.year": "year(sold_on)",
    "date.month": "strftime(sold_on, '%Y-%m')",
    "store.state": "state",
    "store.city": "city",
    "sales.channel": "channel",
    "sales.size": "size",
    "sales.gift": "gift",
}
PARENTS = {"date.month": "date.year", "store.city": "store.state"}


def sales(seed, length):
    """Facts with NULLs, negative values, skew, and a store that the dimension lacks."""
    rng = np.random.default_rng(seed)

    def gaps(values, kind=None):
        return pa.array(values, kind, mask=rng.random(length) < 0.1)

    cents = [Decimal(int(each)).scaleb(-2) for each in rng.integers(-300, 2000, length)]
    days = [date(2024, 11, 1) + timedelta(int(each)) for each in rng.integers(150, size=length)]
    return pa.table(
        {
            "sold_on": gaps(days),
            "store_id": gaps(rng.integers(1, 8, length)),
            "channel": gaps(rng.choice(["web", "shop", "post"], length, p=[0.8, 0.15, 0.05])),
            "size": rng.zipf(1.3, length) % 200,
            "gift": gaps(rng.random(length) < 0.3),
            "buyer": gaps(rng.integers(40, size=length)),
            "price": gaps(cents, pa.decimal128(9, 2)),
            "units": rng.integers(0, 9, length),
            "kilos": gaps(rng.integers(-8, 40, length) / 4),
        }
    )


def rounded(rows):
    return Counter(
        tuple(round(each, 7) if isinstance(each, float) else each for each in row) for row in rows
    )


class Shop:
    measures, levels = MEASURES, LEVELS

    def __init__(self, folder, seed=0, length=600):
        self.path, self.facts, self.stores = folder / "shop.duckdb", sales(seed, length), STORES
        pq.write_table(self.facts, folder / "sales.parquet")
        pq.write_table(STORES, folder / "stores.parquet")
        store = {
            "source": str(folder / "stores.parquet"),
            "key": "store_id",
            "hierarchies": {"place": ["state", "city"]},
        }
        fact = {
            "source": str(folder / "sales.parquet"),
            "dimensions": {"date": "sold_on", "store": "store_id"},
            "levels": ["channel", "size", "gift"],
            "measures": MEASURES,
        }
        schema = {
            "dimensions": {"date": {"calendar": {}}, "store": store},
            "facts": {"sales": fact},
        }
        self.warehouse = olapkit.build(schema, self.path)
        self.cube = self.warehouse.cube()

    def load_sales(self, seed):
        more = sales(seed, 200)
        self.warehouse.load("sales", more)
        self.facts = pa.concat_tables([self.facts, more])

    def load_late_store(self):
        late = pa.table({"store_id": [7], "state": ["OR"], "city": ["Bend"]})
        self.warehouse.load("store", late)
        self.stores = pa.concat_tables([self.stores, late])

    def sql(self, columns, rest):
        with duckdb.connect() as plain:
            plain.register("sales", self.facts).register("stores", self.stores)
            source = "sales left join stores using (store_id)"
            return rounded(
                plain.sql(f"select {', '.join(columns)} from {source} {rest}").fetchall()
            )

    def iceberg(self, levels, measures, having, where="true"):
        """`GROUP BY CUBE ... HAVING`, without the cells that keep a level but not its parent."""
        keys = ", ".join(LEVELS[name] for name in levels)
        for child, parent in PARENTS.items():
            if child in levels and parent in levels:
                having += f" and grouping({LEVELS[child]}) >= grouping({LEVELS[parent]})"
        columns = [keys, f"grouping({keys})", "count(*)", *(MEASURES[name] for name in measures)]
        return self.sql(columns, f"where {where} group by cube ({keys}) having {having}")

    @staticmethod
    def rows(result):
        return rounded(zip(*(each.to_pylist() for each in result.to_arrow().columns), strict=True))


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A shop that tests only read."""
    return Shop(tmp_path_factory.mktemp("shop"))


@pytest.fixture
def own_shop(tmp_path):
    return Shop(tmp_path)
