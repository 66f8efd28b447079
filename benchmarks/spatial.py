"""Each spatial method on the airports, and on ten times as many places.

python -m benchmarks.spatial     needs OLAPKIT_REFERENCE_DATA

The larger set has ten copies, each turned by a further 36 degrees of longitude.
"""

import os
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import shapely
from sklearn.cluster import DBSCAN

import olapkit
from benchmarks.harness import timed
from olapkit import mining
from olapkit.mining.spatial.sphere import EARTH, wrapped


def zones() -> pa.Table:
    """500 polygons of five kinds, each with 64 corners and up to 6 degrees across."""
    random = np.random.default_rng(0)
    centres = shapely.points(random.uniform((-180, -60), (180, 75), (500, 2)))
    drawn = shapely.buffer(centres, random.uniform(0.5, 3, 500))
    return pa.table({"shape": shapely.to_wkt(drawn).tolist(), "kind": [*"abcde"] * 100})


def copies(airports: pa.Table, count: int) -> pa.Table:
    at, lon = airports.column_names.index("lon"), airports["lon"].to_numpy()
    turned = (airports.set_column(at, "lon", [wrapped(lon + 36 * n)]) for n in range(count))
    return pa.concat_tables(turned)


def measure(rows: pa.Table, folder: Path) -> dict[str, float]:
    """The best of three runs, from a built warehouse to the result."""
    facts = {}
    for name, table in {"airports": rows, "zones": zones()}.items():
        pq.write_table(table, folder / f"{name}.parquet")
        facts[name] = {"source": str(folder / f"{name}.parquet")}
    angles = np.radians(np.column_stack([rows["lat"], rows["lon"]]))
    with olapkit.build({"facts": facts}) as wh:
        q, layer = wh.cube("airports"), {"layer": "zones", "radius": 50}
        calls = {
            "spatial_clusters": {"radius": 50},
            "spatial_relations": layer,
            "spatial_rules": {"kind": "kind", "item": "country", "min_support": 20, **layer},
            "neighbourhoods": {"features": "elevation"},
            "moran": {"value": "elevation"},
            "spatial_outliers": {"value": "elevation"},
        }
        runs = {name: partial(getattr(mining, name), q, **given) for name, given in calls.items()}
        seconds = {name: min(timed(run)[0] for _ in range(3)) for name, run in runs.items()}
        taken, theirs = timed(DBSCAN(50 / EARTH, metric="haversine").fit_predict, angles)
        assert np.array_equal(
            runs["spatial_clusters"]().table["cluster"].to_numpy() < 0, theirs < 0
        )
    return seconds | {"scikit-learn's DBSCAN, once": taken}


def main() -> None:
    airports = pyarrow.csv.read_csv(Path(os.environ["OLAPKIT_REFERENCE_DATA"], "airports.csv.gz"))
    with tempfile.TemporaryDirectory() as folder:
        small, large = (measure(copies(airports, count), Path(folder)) for count in (1, 10))
    print(f"{'places':30}{len(airports):10,}{10 * len(airports):10,}")
    for name in small:
        print(f"{name:30}{small[name]:8.2f} s{large[name]:8.2f} s")


if __name__ == "__main__":
    main()
