"""Signed networks, graphs and FOIL, at their data's size and at ten times that.

OLAPKIT_REFERENCE_DATA=FOLDER python -m benchmarks.graphs [networks|subgraphs|foil]...

Each time is that of one call from Python on a built cube, after a small call has done the imports.
With fast-gspan installed, its C++ program is timed on the same graphs, as a whole process.
"""

import functools
import gzip
import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

import olapkit
from benchmarks.harness import ROOT, timed
from olapkit import mining

ENDS = {"source": "source", "target": "target"}
NETWORK_CALLS = {
    "balance": {"sign": "rating"},
    "status": {"sign": "rating"},
    "triangles": {"sign": "rating"},
    "predict_signs": {"sign": "rating"},
    "pagerank": {},
    "communities": {},
    "predict_links": {},
}


def reference(name: str) -> Path:
    return Path(os.environ["OLAPKIT_REFERENCE_DATA"]) / name


def warehouse(folder: Path, **tables: pa.Table) -> olapkit.Warehouse:
    for name, rows in tables.items():
        pq.write_table(rows, folder / f"{name}.parquet")
    return olapkit.build({"facts": {n: {"source": str(folder / f"{n}.parquet")} for n in tables}})


def report(name: str, size: str, seconds: float, result: mining.Mined) -> None:
    metrics = getattr(result, "metrics", {})
    shown = ("accuracy", "auc", "majority_share", "balance_accuracy", "status_accuracy")
    scores = "".join(f", {key} {metrics[key]:.3f}" for key in shown if key in metrics)
    print(f"{name}, {size}: {seconds:.2f} s, {len(result):,} rows{scores}", flush=True)


def networks(folder: Path, times: int) -> None:
    """Copies of Bitcoin OTC, in which a twentieth of the ratings cross to another copy."""
    names = pyarrow.csv.ReadOptions(column_names=["source", "target", "rating", "time"])
    rows = pyarrow.csv.read_csv(reference("soc-sign-bitcoinotc.csv.gz"), names)
    source, target, rating = (np.tile(each.to_numpy(), times) for each in rows.columns[:3])
    own, random = np.repeat(np.arange(times), len(rows)), np.random.default_rng(0)
    other = np.where(random.random(len(own)) < 0.05, random.permutation(own), own)
    ends = {"source": source + own * 10_000, "target": target + other * 10_000}
    q = warehouse(folder, trust=pa.table(ends | {"rating": rating})).cube()
    for name, arguments in NETWORK_CALLS.items():
        call = functools.partial(getattr(mining, name), **ENDS, **arguments)
        call(q.where("source < 30"))
        report(name, f"{len(own):,} ratings", *timed(call, q))


def subgraphs(folder: Path, times: int) -> None:
    """Copies of Compound_422. It has no classes, so made-up ones serve for timing alone."""
    text = gzip.decompress(reference("graphs/Compound_422.gz").read_bytes()).decode()
    bodies = [each.partition("\n")[2] for each in text.split("t # ")[1:]] * times
    path, least = folder / "compounds.gspan", 84 * times
    path.write_text("".join(f"t # {at}\n{body}" for at, body in enumerate(bodies)))
    seconds, built = timed(olapkit.open, path)
    q, size = built.cube(), f"{len(bodies):,} graphs"
    print(f"loading, {size}: {seconds:.2f} s")
    classify = functools.partial(mining.classify_graphs, label="half = graph % 422 < 211")
    classify(q.where("graph % 20 = 0"), max_edges=2)
    report("subgraphs", size, *timed(mining.subgraphs, q, min_support=least))
    print(f"classify_graphs, {size}: {timed(classify, q)[0]:.2f} s")
    if rival := importlib.util.find_spec("fast_gspan"):
        program = Path(rival.origin or "").with_name("vendor") / "gbolt" / "build" / "gbolt"
        share = str((least + 0.5) / len(bodies))
        command = [program, "-i", path, "-s", share, "-o", folder / f"found{times}-", "-d"]
        seconds, _ = timed(subprocess.run, command, check=True, capture_output=True)
        count = sum(each.read_text().count("t #") for each in folder.glob(f"found{times}-*"))
        print(f"fast-gspan, {size}: {seconds:.2f} s, {count:,} rows")


def foil(folder: Path, times: int) -> None:
    """Who returned something of the family Home, in copies of the sample with new customers."""
    sample = ROOT / "sample_data"

    def copies(rows: pa.Table) -> pa.Table:
        rows = rows.select(["customer_id", "product_id"]).drop_null()
        ids, products = (each.to_numpy() for each in rows.columns)
        customers = np.concatenate([ids + 100_000 * at for at in range(times)])
        return pa.table({"customer_id": customers, "product_id": np.tile(products, times)})

    sales, products = copies(pq.read_table(sample / "sales")), sample / "products.csv"
    returns, product = map(pyarrow.csv.read_csv, (sample / "returns.csv", products))
    built = warehouse(folder, sales=sales, returns=copies(returns), product=product)
    home = [row["product_id"] for row in product.to_pylist() if row["family"] == "Home"]
    q = built.cube("returns").where(f"product_id in {tuple(home)}")
    relations = [
        *(f"{name}(customer_id: customer, product_id: product)" for name in ("sales", "returns")),
        *(f"product(product_id: product, #{name})" for name in ("family", "department", "brand")),
    ]
    call = functools.partial(mining.foil, q, head="customer_id", relations=relations)
    call(max_literals=1)
    report("foil", f"{len(sales):,} sales", *timed(call))


if __name__ == "__main__":
    PARTS = {each.__name__: each for each in (networks, subgraphs, foil)}
    for part in sys.argv[1:] or PARTS:
        for times in (1, 10):
            with tempfile.TemporaryDirectory() as folder:
                PARTS[part](Path(folder), times)
