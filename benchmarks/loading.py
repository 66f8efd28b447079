"""Loading TPC-H: a build against CREATE TABLE AS, and 1% more facts against a full build.

python -m benchmarks.loading [parquet] [csv] [increment] [grown] [--scale 1] [--runs 3]
"""

import argparse
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import duckdb
import yaml

import olapkit
from benchmarks.harness import DATA, ROOT, timed, tpch

TABLES = ("lineitem", "orders", "customer", "supplier", "part", "nation", "region")
PLAIN = """
    CREATE TABLE customer AS FROM {customer} LEFT JOIN {nation} ON c_nationkey = n_nationkey
        LEFT JOIN {region} ON n_regionkey = r_regionkey;
    CREATE TABLE supplier AS FROM {supplier} LEFT JOIN {nation} ON s_nationkey = n_nationkey
        LEFT JOIN {region} ON n_regionkey = r_regionkey;
    CREATE TABLE part AS FROM {part};
    CREATE TABLE lineitem AS FROM {lineitem} LEFT JOIN {orders} ON l_orderkey = o_orderkey
"""
TOTALS = """
    SELECT count(*), sum(l_quantity)::BIGINT, sum(o_custkey), (SELECT count(r_name) FROM customer)
    FROM lineitem
"""


def schema(suffix: str, cuboids: bool) -> dict:
    """The TPC-H schema, reading every file in TPCH_DIR whose name begins with a table's."""
    text = (ROOT / "schemas" / "tpch.yaml").read_text()
    for table in TABLES:
        text = text.replace(f"/{table}.parquet", f"/{table}.*{suffix}")
    document = yaml.safe_load(text)
    if not cuboids:
        document["facts"]["lineitem"]["materialize"] = "none"
    return document


def written(name: str, selects: dict[str, str]) -> Path:
    """A folder of these files, written on first use."""
    folder = DATA / name
    if not folder.exists():
        draft = Path(tempfile.mkdtemp(dir=DATA))
        for file, select in selects.items():
            duckdb.execute(f"COPY ({select}) TO '{draft / file}'")
        draft.rename(folder)
    return folder


def as_csv(scale: float) -> Path:
    source = tpch(scale)
    files = {f"{table}.csv": f"FROM '{source}/{table}.parquet'" for table in TABLES}
    return written(f"{source.name}-csv", files)


def split(scale: float, suffix: str) -> Path:
    """The tables, with the last orders and their lines apart: 1% of the others."""
    source = tpch(scale)
    files = {f"{table}.{suffix}": f"FROM '{source}/{table}.parquet'" for table in TABLES}
    edge = int(6_000_000 * scale / 1.01)
    for table, key in (("lineitem", "l_orderkey"), ("orders", "o_orderkey")):
        rows = files[f"{table}.{suffix}"]
        files[f"{table}.{suffix}"] = f"{rows} WHERE {key} <= {edge}"
        files[f"new-{table}.{suffix}"] = f"{rows} WHERE {key} > {edge}"
    return written(f"{source.name}-split-{suffix}", files)


def totals(path: Path) -> list:
    with duckdb.connect(path, read_only=True) as connection:
        return connection.execute(TOTALS).fetchall()


def plain_build(folder: Path, suffix: str, path: Path) -> None:
    with duckdb.connect(path) as connection:
        connection.execute(PLAIN.format(**{t: f"'{folder}/{t}.{suffix}'" for t in TABLES}))


def build(folder: Path, document: dict, path: Path) -> None:
    os.environ["TPCH_DIR"] = str(folder)
    olapkit.build(document, path).close()


def whole(scale: float, suffix: str, scratch: Path) -> tuple[float, float]:
    """The seconds of CREATE TABLE AS, and of a build without cuboids."""
    folder = as_csv(scale) if suffix == "csv" else tpch(scale)
    theirs, ours = scratch / "plain.duckdb", scratch / "olapkit.duckdb"
    rival, _ = timed(plain_build, folder, suffix, theirs)
    mine, _ = timed(build, folder, schema(suffix, cuboids=False), ours)
    assert totals(theirs) == totals(ours)
    return rival, mine


def increment(scale: float, suffix: str, scratch: Path) -> tuple[float, float]:
    """The seconds of a full build, and of the next one: after new Parquet files, or CSV growth."""
    source, folder, path = split(scale, suffix), scratch / "sources", scratch / "olapkit.duckdb"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("new-*"))
    os.sync()
    document = schema(suffix, cuboids=True)
    full, _ = timed(build, folder, document, path)
    for table in ("lineitem", "orders"):
        new = (source / f"new-{table}.{suffix}").read_bytes()
        if suffix == "csv":
            with (folder / f"{table}.csv").open("ab") as file:
                file.write(new.partition(b"\n")[2])
        else:
            (folder / f"{table}.new.parquet").write_bytes(new)
    more, _ = timed(build, folder, document, path)
    with olapkit.open(path) as warehouse:
        query = warehouse.cube("lineitem").measures("revenue", "lines").by("date.year")
        assert query.to_arrow() == query.without_cuboids().to_arrow()
    count = f"SELECT count(*) FROM '{tpch(scale)}/lineitem.parquet'"
    assert [totals(path)[0][:1]] == duckdb.execute(count).fetchall()
    return full, more


CASES = {
    "parquet": (whole, "parquet", "CREATE TABLE AS"),
    "csv": (whole, "csv", "CREATE TABLE AS"),
    "increment": (increment, "parquet", "a full build"),
    "grown": (increment, "csv", "a full build"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help=", ".join(CASES))
    parser.add_argument("--scale", type=float, default=1)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for name in options.cases or CASES:
        measure, suffix, rival = CASES[name]
        pairs = []
        for _ in range(options.runs):
            with tempfile.TemporaryDirectory(dir=tpch(options.scale).parent) as scratch:
                pairs.append(measure(options.scale, suffix, Path(scratch)))
        mean, ratios = statistics.geometric_mean, [ours / theirs for theirs, ours in pairs]
        theirs, ours = map(mean, zip(*pairs, strict=True))
        print(
            f"{name}: {mean(ratios):.3f} of the time of {rival} (worst {max(ratios):.3f}); "
            f"{ours:.2f} s against {theirs:.2f} s, {len(pairs)} runs",
            flush=True,
        )


if __name__ == "__main__":
    main()
