"""Feeds odd input to each parser. Each must give a result or an OlapError, soon, and lose nothing.

python -m tests.fuzz.feeding [--rounds 2000] [--seed N] [TARGET...]
"""

import argparse
import faulthandler
import logging
import os
import random
import resource
import tempfile
import traceback
from contextlib import chdir, redirect_stdout, suppress
from functools import cache
from pathlib import Path

import olapkit
from olapkit import mining
from olapkit.reporting import report
from tests.fuzz.mangling import generated, mangled, mangled_yaml

ROOT = Path(__file__).parents[2]
MEMORY, SECONDS = 4 * 2**30, 90
FILES = {
    "items": "item,name,price,kind\n1,Tea,1.50,a\n2,Cake,3.00,b",
    "kinds": "kind,family\na,Drink\nb,Food",
    "clerks": "clerk,boss\nA,\nB,A",
    "helpers": "id,clerk,part\n1,A,0.5\n1,B,0.5",
    "sales": "id,at,item,shop,clerk,units\n1,2024-02-29 10:00,1,X,A,2\n2,2025-01-01 23:59,2,Y,B,5",
}
TASK = """
data: {warehouse: retail.duckdb, cube: sales, slice: {date.month: 2025-03}, where: [price > 1]}
knowledge: {method: rules, basket: ticket, item: [earner, product.department]}
hierarchies:
  earner: {of: customer.income, bands: {modest: 0, high: 80000}}
  coast: {of: store.state, groups: {west: [OR, WA]}}
thresholds: {min_support: 5%, min_confidence: 0.3, max_size: 3}
presentation: {output: rules.csv, format: csv}
"""
FRONT_MATTER = """
title: Sales in {{ year }}
parameters: {year: 2025, region: West}
formats: {revenue: "$,.0f"}
labels: {revenue: Takings}
"""
SETTINGS = """
show: table
name: total
pivot: channel
rows: [region]
formats: {revenue: .3s}
title: In {{ region }}
"""
BODY = """
```sql
SETTINGS
SELECT store.region, channel, revenue FROM sales WHERE date.year = $year GROUP BY ALL
```
## It sold {{ total.revenue: $,.1f }} in [{{ total.region }}](#top)
"""


@cache
def retail():
    return olapkit.build(ROOT / "schemas/galaxy.yaml", "retail.duckdb")


def write(name, text):
    Path(name).write_text(text, encoding="utf-8", errors="replace")
    return name


def perhaps_mangled(seeded, symbol):
    text = generated(seeded, symbol)
    return mangled(seeded, text) if seeded.random() < 0.4 else text


def schema(seeded):
    """A change to the schema of a warehouse leaves it with its facts, whether or not it is made."""
    text = Path(__file__).with_name("schema.yaml").read_text()
    if not Path("good.duckdb").exists():
        for name, rows in FILES.items():
            write(f"{name}.csv", rows)
        olapkit.build(write("schema.yaml", text), "good.duckdb").close()
    yield (text := mangled_yaml(seeded, text))
    (file := Path("changed.duckdb")).write_bytes(before := Path("good.duckdb").read_bytes())
    try:
        changed = olapkit.build(write("schema.yaml", text), file)
    except olapkit.OlapError:
        assert file.read_bytes() == before
        raise
    with changed:
        assert changed.cube("sales").drill_through().to_arrow().num_rows >= 2
        str(changed.describe())
        for name in changed.cubes:
            changed.cube(name).to_arrow()


def expressions(seeded):
    slots = {"measures": "measure", "by": "value", "where": "test", "pivot": "level"}
    slots |= {"having": "measure", "order_by": "measure"}
    chosen = ["measures", *seeded.sample(sorted(slots), seeded.choice([0, 1, 1, 2]))]
    steps = [(name, perhaps_mangled(seeded, slots[name])) for name in chosen]
    steps += seeded.choice([[], [], [("totals", True)], [("by", "date.month"), ("top", 2)]])
    yield steps
    query = retail().cube("sales").slice("store.state", "OR").slice("product.family", "Drink")
    for name, argument in steps:
        query = getattr(query, name)(argument)
    str(query)


def sql(seeded):
    yield (text := perhaps_mangled(seeded, "select"))
    str(retail().sql(text))


def task(seeded):
    retail()
    yield (text := mangled_yaml(seeded, TASK))
    mining.run_task(write("task.yaml", text), show=True)


def reports(seeded):
    parts = [FRONT_MATTER, SETTINGS, BODY]
    at = seeded.randrange(3)
    parts[at] = (mangled if at == 2 else mangled_yaml)(seeded, parts[at])
    settings = "\n".join(f"--| {line}" for line in parts[1].strip().splitlines())
    yield (text := f"---\n{parts[0].strip()}\n---\n{parts[2].replace('SETTINGS', settings)}")
    report(retail(), write("report.md", text), seeded.choice(["out.html", "out.xlsx"]), {})


TARGETS = {each.__name__: each for each in (schema, expressions, sql, task, reports)}
"""Each yields its input, and then feeds it to olapkit."""


def faults(target, seeds):
    """One report for each place in the code at which some input ended badly."""
    found = {}
    for seed in seeds:
        attempt = TARGETS[target](random.Random(seed))
        given = next(attempt)
        faulthandler.dump_traceback_later(SECONDS, exit=True)
        try:
            with (
                suppress(olapkit.OlapError),
                Path(os.devnull).open("w") as out,
                redirect_stdout(out),
            ):
                next(attempt, None)
        except Exception as error:
            frames = [
                f for f in traceback.extract_tb(error.__traceback__) if str(ROOT) in f.filename
            ]
            place = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}"
            text = f"{target} --seed {seed}: {error!r:.300} at {place}\n{given!a:.3000}"
            found.setdefault((place, type(error)), text)
    faulthandler.cancel_dump_traceback_later()
    return list(found.values())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(TARGETS), metavar="TARGET")
    parser.add_argument("--rounds", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY, MEMORY))
    logging.disable()
    seeds = range(options.seed, options.seed + options.rounds)
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        found = [fault for target in options.targets for fault in faults(target, seeds)]
    if found:
        raise SystemExit("\n\n".join(found))


if __name__ == "__main__":
    main()
