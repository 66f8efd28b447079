"""Write the synthetic sample: three years of a small chain of fine-food shops.

    python sample_data/generate.py [FOLDER]

Nothing here describes a real business or person. The seed is fixed, so every run gives the same
rows. README.md, beside this file, lists the patterns that are planted in them.
"""

import csv
import math
import sys
from calendar import monthrange
from collections import Counter
from datetime import date, timedelta
from decimal import Decimal
from pathlib import Path
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq

SEED = 7
FIRST_DAY, LAST_DAY = date(2023, 1, 1), date(2025, 12, 31)
DAYS = [FIRST_DAY + timedelta(offset) for offset in range((LAST_DAY - FIRST_DAY).days + 1)]
MONTHS = [day for day in DAYS if day.day == 1]
CUSTOMERS = 2400

# (family, department, category, peak month or 0, cost as a share of price): {product: price}
CATALOGUE = {
    ("Food", "Pantry", "Pasta", 0, 0.58): {"Spaghetti": 5, "Penne": 5, "Lasagne sheets": 6},
    ("Food", "Pantry", "Sauces", 0, 0.55): {"Tomato sauce": 8, "Pesto": 11, "Salsa": 7},
    ("Food", "Pantry", "Oils", 0, 0.62): {"Olive oil": 24, "Sesame oil": 12, "Balsamic": 19},
    ("Food", "Pantry", "Soup", 1, 0.56): {"Minestrone": 7, "Lentil soup": 6, "Chowder": 9},
    ("Food", "Fresh", "Cheese", 0, 0.64): {"Cheddar": 14, "Brie": 16, "Parmesan": 22},
    ("Food", "Fresh", "Meat", 7, 0.70): {"Burger patties": 17, "Sausages": 13, "Steak": 34},
    ("Food", "Fresh", "Bakery", 0, 0.45): {"Sourdough": 9, "Baguette": 5, "Bagels": 8},
    ("Food", "Treats", "Snacks", 0, 0.50): {"Tortilla chips": 6, "Crackers": 7, "Almonds": 12},
    ("Food", "Treats", "Chocolate", 12, 0.48): {"Dark bar": 7, "Truffles": 26, "Pralines": 21},
    ("Food", "Treats", "Ice cream", 7, 0.54): {"Vanilla tub": 10, "Sorbet": 9, "Gelato": 12},
    ("Drink", "Hot drinks", "Coffee", 0, 0.52): {
        "Ground coffee": 18,
        "Espresso beans": 24,
        "Decaf beans": 20,
    },
    ("Drink", "Hot drinks", "Tea", 1, 0.44): {"Green tea": 12, "Black tea": 10, "Chai": 13},
    ("Drink", "Cold drinks", "Juice", 7, 0.60): {"Orange juice": 8, "Lemonade": 6, "Cider": 9},
    ("Drink", "Cold drinks", "Wine", 12, 0.66): {"Red wine": 28, "White wine": 23, "Prosecco": 26},
    ("Home", "Kitchen", "Brewing", 0, 0.50): {"Coffee filters": 6, "Kettle": 58, "Grinder": 74},
    ("Home", "Kitchen", "Cookware", 12, 0.53): {"Skillet": 64, "Chef's knife": 89, "Board": 38},
    ("Home", "Outdoor", "Grilling", 7, 0.57): {"Charcoal": 16, "Grill tongs": 19, "Skewers": 11},
    ("Home", "Outdoor", "Picnic", 6, 0.51): {"Hamper": 54, "Flask": 29, "Blanket": 42},
}
BRANDS = ("House", "Select", "Reserve")
# The first product of a pair brings the second into the ticket this often.
PAIRS = {
    "Spaghetti": ("Tomato sauce", 0.6),
    "Tortilla chips": ("Salsa", 0.65),
    "Ground coffee": ("Coffee filters", 0.45),
    "Charcoal": ("Burger patties", 0.7),
}
PLANTED_FALL = ("West", "Coffee", date(2025, 9, 1))

# region, state, city, name, format, opening day, share of trade
STORES = [
    ("East", "ME", "Portland", "Old Port", "Corner", date(2019, 5, 1), 5),
    ("East", "MA", "Boston", "Back Bay", "Flagship", date(2016, 3, 1), 12),
    ("East", "NY", "New York", "Chelsea", "Flagship", date(2017, 9, 1), 14),
    ("East", "NY", "New York", "Park Slope", "Corner", date(2021, 4, 1), 6),
    ("Central", "IL", "Chicago", "Lincoln Park", "Flagship", date(2018, 6, 1), 11),
    ("Central", "MN", "Minneapolis", "North Loop", "Market", date(2020, 10, 1), 7),
    ("South", "TX", "Austin", "South Congress", "Market", date(2021, 8, 1), 9),
    ("South", "GA", "Atlanta", "Midtown", "Market", date(2024, 4, 1), 8),
    ("West", "OR", "Portland", "Pearl District", "Market", date(2018, 2, 1), 9),
    ("West", "WA", "Seattle", "Capitol Hill", "Flagship", date(2017, 1, 1), 12),
    ("West", "CA", "San Francisco", "Mission", "Market", date(2019, 11, 1), 10),
    ("West", "CA", "San Diego", "North Park", "Corner", date(2022, 7, 1), 5),
]
# segment: share of customers, visits a year, products in a ticket, mean age, median income
SEGMENTS = {
    "Occasional": (50, 4, 2.0, 33, 48_000),
    "Family": (32, 11, 3.6, 43, 82_000),
    "Enthusiast": (14, 18, 2.8, 56, 125_000),
    "Business": (4, 20, 4.5, 46, 105_000),
}
PLANS = {"Coffee club": 24, "Cheese box": 45, "Wine cellar": 79}
CARRIERS = {"Ground": (3.6, 5), "Express": (1.9, 11), "Courier": (0.9, 16)}  # days, base freight
TRAFFIC_BY_MONTH = (0.82, 0.84, 0.92, 0.95, 1.0, 1.04, 1.06, 1.0, 0.96, 1.0, 1.16, 1.45)
TRAFFIC_BY_WEEKDAY = (0.8, 0.8, 0.85, 0.95, 1.2, 1.4, 1.0)


def money(amount):
    return Decimal(f"{amount:.2f}")


def make_products():
    products = []
    for (family, department, category, peak, cost_share), prices in CATALOGUE.items():
        for brand, (name, price) in zip(BRANDS, prices.items(), strict=True):
            row = {"product_id": len(products) + 1, "product_name": name, "brand": brand}
            row |= {"category": category, "department": department, "family": family}
            row |= {"list_price": money(price - 0.01), "unit_cost": money(price * cost_share)}
            products.append(row | {"_peak": peak})
    return products


def make_stores():
    return [
        {"store_id": number, "store_name": name, "format": kind, "opened_on": opened}
        | {"city": city, "state": state, "region": region, "_weight": weight}
        for number, (region, state, city, name, kind, opened, weight) in enumerate(STORES, 1)
    ]


def pick_store(random, stores, day):
    trading = [store for store in stores if store["opened_on"] <= day]
    return random.choices(trading, [store["_weight"] for store in trading])[0]


def make_customers(random, stores):
    """A third were customers before the first day. Each stays for a while, then stops coming."""
    joined = sorted(
        FIRST_DAY - timedelta(random.randint(1, 365)) if index % 3 == 0 else random.choice(DAYS)
        for index in range(CUSTOMERS)
    )
    customers = []
    for number, joined_on in enumerate(joined, 1):
        segment = random.choices(list(SEGMENTS), [traits[0] for traits in SEGMENTS.values()])[0]
        _, visits, _, age, income = SEGMENTS[segment]
        stay = random.expovariate(1 / (500 if segment == "Occasional" else 1300))
        customers.append(
            {
                "customer_id": number,
                "segment": segment,
                "age": min(max(round(random.gauss(age, 9)), 18), 88),
                "income": int(round(income * random.lognormvariate(0, 0.25), -3)),
                "joined_on": joined_on,
                "_left_on": joined_on + timedelta(round(stay)),
                "_visits": visits * random.lognormvariate(0, 0.35),
                "_store": pick_store(random, stores, joined_on),
            }
        )
    return customers


def visits_on(random, day, customers, stores):
    """Yield (customer, store) for each ticket. A walk-in has no customer."""
    traffic = TRAFFIC_BY_MONTH[day.month - 1] * TRAFFIC_BY_WEEKDAY[day.weekday()]
    for customer in customers:
        if customer["joined_on"] <= day <= customer["_left_on"] and (
            day == customer["joined_on"] or random.random() < customer["_visits"] * traffic / 365
        ):
            at_home = random.random() < 0.9
            yield customer, customer["_store"] if at_home else pick_store(random, stores, day)
    for _ in range(round(random.uniform(2, 6) * traffic)):
        yield None, pick_store(random, stores, day)


def appeal(product, month):
    """Cheap products sell more often, and seasonal ones around their peak."""
    season = math.cos((month - product["_peak"]) * math.pi / 6) if product["_peak"] else 0
    staple = 2.2 if product["category"] == "Coffee" else 1
    return staple * math.exp(0.9 * season) / math.sqrt(product["list_price"])


def fill_basket(random, by_name, appeals, size):
    names = random.choices(list(by_name), appeals, k=1 + int(random.expovariate(1 / (size - 0.5))))
    names += [
        PAIRS[name][0] for name in names if name in PAIRS and random.random() < PAIRS[name][1]
    ]
    return [product for name, product in by_name.items() if name in names]


def make_sales(random, products, stores, customers):
    by_name = {product["product_name"]: product for product in products}
    sales, ticket = [], 0
    for day in DAYS:
        appeals = [appeal(product, day.month) for product in products]
        years = (day - FIRST_DAY).days / 365
        for customer, store in visits_on(random, day, customers, stores):
            ticket += 1
            segment = customer["segment"] if customer else "Occasional"
            channel = "web" if customer and random.random() < 0.14 + 0.05 * years else "store"
            is_sale_week = day.month == 11 and day.day > 22
            discount = 0.2 if is_sale_week else 0.1 if random.random() < 0.12 else 0
            for product in fill_basket(random, by_name, appeals, SEGMENTS[segment][2]):
                cell = (store["region"], product["category"], day.replace(day=1))
                if cell == PLANTED_FALL and random.random() < 0.85:
                    continue
                most = 12 if segment == "Business" else 3
                list_price = money(float(product["list_price"]) * 1.04 ** (day.year - 2025))
                sales.append(
                    {
                        "ticket_id": ticket,
                        "sold_on": day,
                        "store_id": store["store_id"],
                        "customer_id": customer and customer["customer_id"],
                        "channel": channel,
                        "product_id": product["product_id"],
                        "quantity": 1 + int(most * random.random() ** 2),
                        "price": (price := money(float(list_price) * (1 - discount))),
                        "discount": list_price - price,
                        "cost": money(float(product["unit_cost"]) * 1.03 ** (day.year - 2025)),
                    }
                )
    return sales


def make_shipping(random, sales):
    """One parcel for each web ticket. Those still on their way have no delivery date."""
    tickets = {line["ticket_id"]: line for line in sales if line["channel"] == "web"}
    for ticket, line in tickets.items():
        carrier = random.choices(list(CARRIERS), (6, 3, 1))[0]
        usual, freight = CARRIERS[carrier]
        rush = 1.35 if line["sold_on"].month == 12 else 1
        arrival = line["sold_on"] + timedelta(round(usual * rush * random.lognormvariate(0, 0.3)))
        yield {
            "ticket_id": ticket,
            "shipped_on": line["sold_on"],
            "delivered_on": arrival if arrival <= LAST_DAY else None,
            "store_id": line["store_id"],
            "customer_id": line["customer_id"],
            "carrier": carrier,
            "promised_days": math.ceil(usual) + 1,
            "freight": money(freight + random.randint(0, 12) / 4),
        }


def make_returns(random, sales, products):
    for line in sales:
        is_durable = products[line["product_id"] - 1]["family"] == "Home"
        chance = (0.05 if is_durable else 0.008) * (2 if line["channel"] == "web" else 1)
        if random.random() >= chance:
            continue
        returned_on = line["sold_on"] + timedelta(random.randint(1, 21))
        reasons = ("Damaged", "Wrong item", "Changed mind" if is_durable else "Past its date")
        quantity = random.randint(1, line["quantity"])
        if returned_on <= LAST_DAY:
            yield {
                "ticket_id": line["ticket_id"],
                "returned_on": returned_on,
                **{key: line[key] for key in ("store_id", "customer_id", "product_id")},
                "reason": random.choice(reasons),
                "quantity": quantity,
                "amount": quantity * line["price"],
            }


def make_stock(random, products, stores):
    """Each store counts each product on the last day of the month, stocked for the next."""
    for month in MONTHS:
        counted_on = month.replace(day=monthrange(month.year, month.month)[1])
        for store in (store for store in stores if store["opened_on"] <= counted_on):
            for product in products:
                usual = 5 * store["_weight"] * appeal(product, month.month + 1)
                yield {
                    "counted_on": counted_on,
                    "store_id": store["store_id"],
                    "product_id": product["product_id"],
                    "quantity": max(round(random.gauss(usual, usual / 3)), 0),
                }


def make_budget(random, sales, products):
    """Round targets near what was sold. Home was planned too hopefully, and Drink too meekly."""
    sold = Counter()
    for line in sales:
        family = products[line["product_id"] - 1]["family"]
        sold[line["sold_on"].replace(day=1), family] += line["quantity"] * line["price"]
    hope = {"Food": 0.99, "Drink": 0.96, "Home": 1.09}
    for (month, family), revenue in sorted(sold.items()):
        target = round(float(revenue) * hope[family] * random.gauss(1, 0.05), -2)
        yield {"starts_on": month, "family": family, "amount": money(target)}


def make_subscriptions(random, customers):
    """One invoice on the first of each month that a subscription runs. A few change plan."""
    for customer in customers:
        if random.random() > (0.4 if customer["segment"] == "Enthusiast" else 0.08):
            continue
        plan = random.choice(list(PLANS))
        starts_on = customer["joined_on"] + timedelta(random.randint(0, 120))
        for month in (month for month in MONTHS if starts_on <= month <= customer["_left_on"]):
            row = {"billed_on": month, "customer_id": customer["customer_id"], "plan": plan}
            yield row | {"amount": money(PLANS[plan])}
            if (chance := random.random()) < 0.02:
                break
            plan = random.choice(list(PLANS)) if chance < 0.05 else plan


def split_off(rows, key, columns):
    """Move `columns` into a table of their own, and return `rows` with its `key` in their place."""
    numbers, rest = {}, []
    for row in rows:
        number = numbers.setdefault(tuple(row[name] for name in columns), len(numbers) + 1)
        rest.append({name: row[name] for name in row if name not in columns} | {key: number})
    table = [{key: n, **dict(zip(columns, values, strict=True))} for values, n in numbers.items()]
    return rest, table


def make_tables():
    """Every file's rows, by its path."""
    random = Random(SEED)
    products, stores = make_products(), make_stores()
    customers = make_customers(random, stores)
    sales = make_sales(random, products, stores, customers)
    lean_products, categories = split_off(
        products, "category_id", ("category", "department", "family")
    )
    categories, departments = split_off(categories, "department_id", ("department", "family"))
    lean_stores, cities = split_off(stores, "city_id", ("city", "state", "region"))
    return {
        "products.csv": products,
        "stores.csv": stores,
        "customers.csv": customers,
        **{
            f"sales/{year}.parquet": [line for line in sales if line["sold_on"].year == year]
            for year in range(FIRST_DAY.year, LAST_DAY.year + 1)
        },
        "shipping.parquet": list(make_shipping(random, sales)),
        "returns.csv": list(make_returns(random, sales, products)),
        "stock.parquet": list(make_stock(random, products, stores)),
        "budget.csv": list(make_budget(random, sales, products)),
        "subscriptions.csv": list(make_subscriptions(random, customers)),
        "snowflake/products.csv": lean_products,
        "snowflake/categories.csv": categories,
        "snowflake/departments.csv": departments,
        "snowflake/stores.csv": lean_stores,
        "snowflake/cities.csv": cities,
    }


def save(rows, path):
    """Write the columns whose names do not begin with an underscore."""
    path.parent.mkdir(parents=True, exist_ok=True)
    first = {name: value for name, value in rows[0].items() if not name.startswith("_")}
    if path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, first, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
        return
    types = {Decimal: pa.decimal128(9, 2), date: pa.date32(), str: pa.string()}
    schema = pa.schema((name, types.get(type(value), pa.int32())) for name, value in first.items())
    pq.write_table(
        pa.Table.from_pylist(rows, schema),
        path,
        compression="zstd",
        compression_level=19,
        use_dictionary=[name for name in first if name != "ticket_id"],
        column_encoding={"ticket_id": "DELTA_BINARY_PACKED"},
    )


if __name__ == "__main__":
    folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).parent
    for name, rows in make_tables().items():
        save(rows, folder / name)
        print(f"{name}: {len(rows):,} rows")
