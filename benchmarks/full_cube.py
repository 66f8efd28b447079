"""A stored full cube against `GROUP BY CUBE` into a table: `python -m benchmarks.full_cube`.

Both sides write to a DuckDB file, and the time includes the checkpoint. olapkit's also includes
its copy of the warehouse, its estimate of the size and its member tables.
"""

import argparse
import shutil
import tempfile
from pathlib import Path

import duckdb

import olapkit
from benchmarks.harness import summary, timed, tpch
from benchmarks.iceberg import digest, flat_warehouse
from olapkit.api import Warehouse

TPCH_LEVELS = [
    "l_returnflag",
    "l_linestatus",
    "l_shipmode",
    "l_shipinstruct",
    "l_linenumber",
    "l_tax",
    "l_discount",
    "l_quantity",
]


def lineitem_warehouse(folder: str) -> Warehouse:
    fact = {
        "source": str(tpch(1) / "lineitem.parquet"),
        "levels": {f"l{at}": name for at, name in enumerate(TPCH_LEVELS)},
        "measures": {"total": "sum(l_extendedprice)"},
        "materialize": "none",
    }
    return olapkit.build({"facts": {"facts": fact}}, Path(folder, "facts.duckdb"))


def compare(
    folder: str, warehouse: Warehouse, columns: list[str], value: str
) -> tuple[float, float, str]:
    """The rival's time and ours for the cube of `columns`, which are the levels l0, l1, ..."""
    listed, levels = ", ".join(columns), [f"l{at}" for at in range(len(columns))]
    warehouse.materialize(strategy="none")
    copy = shutil.copy(Path(folder, "facts.duckdb"), Path(folder, "rival.duckdb"))
    with duckdb.connect(copy) as plain:
        plain.execute("SET enable_progress_bar = false")
        sql = f"""CREATE TABLE cells AS
                  SELECT {listed}, grouping({listed}) AS g, count(*) AS n, sum({value}) AS total
                  FROM facts GROUP BY CUBE ({listed}); CHECKPOINT"""
        theirs, _ = timed(plain.execute, sql)
        mine, stored = timed(warehouse.materialize, strategy="full", by=levels, measures=["total"])
        cells = sum(each["cells"] for each in stored.cuboids)
        assert [(cells,)] == plain.sql("SELECT count(*) FROM cells").fetchall()
        for kept in (1, len(columns) // 2, len(columns) - 2):
            query = warehouse.cube().measures("count", "total").by(*levels[:kept])
            assert "Source: cuboid" in query.explain()
            grouping = (1 << len(columns) - kept) - 1
            rows = f"SELECT {', '.join(columns[:kept])}, n, total FROM cells WHERE g = {grouping}"
            assert digest(query.to_arrow()) == digest(plain.sql(rows).to_arrow_table())
    return theirs, mine, f"{cells:,} cells in {stored.bytes / 1e6:.1f} MB"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--levels", type=int, nargs="+", default=[6, 7, 8])
    parser.add_argument(
        "--data", choices=["uniform", "zipf", "tpch"], nargs="+", default=["uniform", "tpch"]
    )
    options = parser.parse_args()

    rivals, ours = [], []
    for data in options.data:
        with tempfile.TemporaryDirectory() as folder:
            if data == "tpch":
                warehouse, columns, value = (
                    lineitem_warehouse(folder),
                    TPCH_LEVELS,
                    "l_extendedprice",
                )
            else:
                warehouse = flat_warehouse(folder, 1_000_000, 8, 10, data)
                columns, value = [f"l{at}" for at in range(8)], "amount"
            warehouse.materialize(strategy="full", by=[f"l{at}" for at in range(1, 7)])  # warms up
            for count in options.levels:
                theirs, mine, size = compare(folder, warehouse, columns[:count], value)
                print(summary(f"{data}, {count} levels, {size}", [theirs], [mine]), flush=True)
                rivals.append(theirs)
                ours.append(mine)
    print(summary("Full cube", rivals, ours))


if __name__ == "__main__":
    main()
