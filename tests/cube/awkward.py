"""A small warehouse that holds what cubes get wrong, as plain rows and as files.

It has two cities with one name, a store without a city, facts with an empty or unknown key or no
date, negative and missing values, months without facts, 29 February and week 53.
"""

import csv
import random
from datetime import date, timedelta
from decimal import Decimal

import yaml

STORES = [
    dict(zip(("store_id", "country", "state", "city", "area"), row, strict=True))
    for row in [
        (1, "USA", "OR", "Portland", 400),
        (2, "USA", "ME", "Portland", 250),
        (3, "USA", "OR", "Salem", 120),
        (4, "USA", "WA", None, 90),
        (5, "USA", "ID", "Boise", 300),
        (6, "Canada", "BC", "it's", 80),
        (7, "USA", "OR", "Portland", 60),
    ]
]
SCHEMA = yaml.safe_load("""
dimensions:
  date: {calendar: {fiscal_year_start: 4}}
  store: {source: stores.csv, key: store_id, hierarchies: {geography: [country, state, city]}}
facts:
  sales:
    source: sales.csv
    dimensions: {date: sold_on, ship_date: {dimension: date, via: shipped_on}, store: store_id}
    columns: {weight: float}
    levels: [channel]
    measures:
      revenue: sum(quantity * price)
      units: sum(quantity)
      lines: count(*)
      customers: count(distinct customer)
      rating: avg(rating)
      stars: sum(rating)
      weight: sum(weight)
      cheapest: min(price)
      best: max(rating)
      spread: stddev(price)
      median_price: median(price)
      unit_price: revenue / units
      web: revenue filter (where channel = 'web')
  returns:
    source: returns.csv
    dimensions: {date: returned_on, store: store_id}
    measures:
      refunds: sum(amount)
      refund_rate: refunds / sales.revenue
""")

_seeded = random.Random(7)
_DAYS = [
    start + timedelta(offset)
    for start, length in [
        (date(2019, 1, 20), 50),
        (date(2019, 12, 20), 80),
        (date(2020, 6, 1), 10),
        (date(2020, 12, 15), 35),
        (date(2021, 2, 20), 55),
    ]
    for offset in range(length)
]


def _maybe(value):
    return None if _seeded.random() < 0.08 else value


def _sale(day):
    return {
        "sold_on": day,
        "shipped_on": _maybe(day and day + timedelta(_seeded.randrange(20))),
        "store_id": _maybe(_seeded.choice([1, 1, 2, 3, 4, 6, 7, 99])),
        "customer": _maybe(_seeded.randrange(25)),
        "channel": _maybe(_seeded.choice(["web", "shop", "Web"])),
        "quantity": _seeded.choice([-2, -1, 1, 1, 2, 3]),
        "price": Decimal(_seeded.randrange(1, 5000)) / 100,
        "rating": _seeded.choice([None, None, 1, 3, 5]),
        "weight": _seeded.randrange(80) / 8,
    }


SALES = [_sale(_maybe(_seeded.choice(_DAYS))) for _ in range(300)]
SALES += [_sale(day) for day in (date(2020, 2, 29), date(2021, 1, 2), date(2019, 2, 28))]
RETURNS = [
    {
        "returned_on": _maybe(_seeded.choice(_DAYS)),
        "store_id": _maybe(_seeded.choice([1, 2, 5, 98])),
        "amount": Decimal(_seeded.randrange(1, 900)) / 10,
    }
    for _ in range(40)
]


def write(folder):
    """Write the files, and return the schema's."""
    for name, rows in {"stores": STORES, "sales": SALES, "returns": RETURNS}.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0])
            writer.writeheader()
            writer.writerows(rows)
    (folder / "schema.yaml").write_text(yaml.safe_dump(SCHEMA, sort_keys=False))
    return folder / "schema.yaml"
