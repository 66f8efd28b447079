"""Point and sub-cube queries from shell fragments: `python -m benchmarks.fragments`.

A point query fixes two to five levels. A sub-cube query fixes two or three and groups by one or
two. Levels and members are drawn at random, from a row of the facts so that a point is not empty.
"""

import argparse
import random
import tempfile
from pathlib import Path

from benchmarks.harness import summary, timed
from benchmarks.iceberg import SKEWS, digest, flat_warehouse, plain_engine

KINDS = {"Point": ((2, 5), (0, 0)), "Sub-cube": ((2, 3), (1, 2))}
WARM_UP = 200


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--levels", type=int, default=60)
    parser.add_argument("--members", type=int, default=10)
    parser.add_argument("--skew", choices=SKEWS, default="uniform")
    parser.add_argument("--text", action="store_true", help="members are text, not integers")
    parser.add_argument("--queries", type=int, default=200)
    options = parser.parse_args()

    rng, names = random.Random(), [f"l{at}" for at in range(options.levels)]
    with tempfile.TemporaryDirectory() as folder:
        warehouse = flat_warehouse(
            folder, options.rows, options.levels, options.members, options.skew, options.text
        )
        seconds, stored = timed(warehouse.materialize, strategy="fragments")
        print(f"{stored} Built in {seconds:.1f} s.")
        plain = plain_engine(Path(folder, "facts.duckdb"))
        samples = plain.sql("FROM facts USING SAMPLE 5000").to_arrow_table().to_pylist()
        seen = set()
        for kind, (fixed, grouped) in KINDS.items():
            rivals, ours = [], []
            while len(ours) < WARM_UP + options.queries:
                row, count = rng.choice(samples), rng.randint(*fixed)
                levels = rng.sample(names, count + rng.randint(*grouped))
                cuts, by = {name: row[name] for name in sorted(levels[:count])}, levels[count:]
                where = " AND ".join(f"{name} = {member!r}" for name, member in cuts.items())
                sql = f"""SELECT {", ".join([*by, "sum(amount) AS total"])} FROM facts WHERE {where}
                          GROUP BY ALL ORDER BY ALL"""
                if sql in seen:
                    continue
                seen.add(sql)
                query = warehouse.cube().measures("total").by(*by).dice(cuts)
                theirs, expected = timed(lambda sql=sql: plain.sql(sql).to_arrow_table())
                mine, found = timed(query.to_arrow)
                assert digest(found) == digest(expected), sql
                rivals.append(theirs)
                ours.append(mine)
            print(
                summary(kind, rivals[WARM_UP:], ours[WARM_UP:]),
                f"(slowest in warm-up {max(ours):.2f} s)",
            )


if __name__ == "__main__":
    main()
