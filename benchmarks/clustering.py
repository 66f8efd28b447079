"""k-means from a warehouse, against scikit-learn on scaled data that is already in memory.

python -m benchmarks.clustering [--rows 1000000] [--runs 3]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import olapkit
from benchmarks.harness import summary, timed
from olapkit import mining

FEATURES, K, RESTARTS = 8, 8, 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    random = np.random.default_rng(0)
    centres = random.normal(0, 2, (K, FEATURES))
    data = centres[random.integers(K, size=options.rows)] + random.normal(
        size=(options.rows, FEATURES)
    )
    scaled = (data - data.mean(axis=0)) / data.std(axis=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "points.parquet"
        pq.write_table(pa.table({f"x{at}": column for at, column in enumerate(data.T)}), path)
        with olapkit.build(
            {"facts": {"points": {"source": str(path)}}}, path.with_suffix(".duckdb")
        ) as wh:
            str(mining.cluster(wh.cube().where("x0 > 4"), k=2))
            rival, rows, shown = [], [], []
            for seed in range(options.runs):
                seconds, theirs = timed(KMeans(K, n_init=RESTARTS, random_state=seed).fit, scaled)
                fitting, ours = timed(mining.cluster, wh.cube(), k=K, restarts=RESTARTS, seed=seed)
                describing, _ = timed(str, ours)
                assert adjusted_rand_score(theirs.labels_, ours.to_arrow()["cluster"]) > 0.9999
                rival.append(seconds)
                rows.append(fitting)
                shown.append(fitting + describing)
    print(summary("k-means, rows with clusters", rival, rows))
    print(summary("k-means, with scores and descriptions", rival, shown))


if __name__ == "__main__":
    main()
