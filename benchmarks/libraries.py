"""Each method that a library supplies, from the warehouse, against that library on a ready matrix.

python -m benchmarks.libraries DB [NAME...] [--runs 3]     DB is TPC-H, built as for navigation

Sizes are those at which the library takes 1 to 3 seconds on two cores. Each run has rows of its
own. Reading, filling, scaling and coding are timed on olapkit's side only.
"""

import argparse
import statistics
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.cluster.hierarchy import fcluster, linkage
from sklearn import cluster, ensemble, linear_model, svm
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, r2_score
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier

import olapkit
from benchmarks.classification import CATEGORIES, NUMBERS, TARGET, exported
from benchmarks.harness import timed
from olapkit import mining

K, AMOUNT, CHECKED = 8, "l_tax * l_extendedprice", 2000
Times = Iterator[tuple[float, float]]


class Race(NamedTuple):
    """The library's side, and olapkit's settings for the same model."""

    rows: int
    rival: Any
    settings: dict[str, Any]
    width: int = 8


LEARNERS = {
    "logistic": Race(300_000, linear_model.LogisticRegression(max_iter=1000), {}),
    "regression": Race(2_000_000, linear_model.LinearRegression(), {}),
    "svm": Race(12_000, svm.SVC(), {}),
    "mlp": Race(60_000, MLPClassifier((32,), early_stopping=True, random_state=0), {}),
    "knn": Race(30_000, KNeighborsClassifier(), {}),
    "random-forest": Race(50_000, ensemble.RandomForestClassifier(n_jobs=-1, random_state=0), {}),
    "boosting": Race(
        70_000, ensemble.HistGradientBoostingClassifier(early_stopping=False), {"trees": 100}
    ),
}
CLUSTERERS = {
    "kmeans": Race(300_000, cluster.KMeans(K, n_init=10, random_state=0).fit_predict, {"k": K}),
    "minibatch-kmeans": Race(
        600_000,
        cluster.MiniBatchKMeans(
            K, batch_size=4096, n_init=3, reassignment_ratio=0, random_state=0
        ).fit_predict,
        {"k": K},
    ),
    "gaussian-mixture": Race(
        100_000, GaussianMixture(K, n_init=3, random_state=0).fit_predict, {"k": K}
    ),
    "agglomerative": Race(8_000, lambda x: fcluster(linkage(x, "ward"), K, "maxclust"), {"k": K}),
    "dbscan": Race(
        200_000,
        cluster.DBSCAN(0.08, min_samples=6).fit_predict,
        {"radius": 0.08, "min_points": 6, "scale": "z-score"},
        width=3,
    ),
}
REDUCERS = {
    "pca": Race(1_500_000, PCA(0.95).fit_transform, {}, width=100),
    "pca-wide": Race(5_000, PCA(0.95).fit_transform, {}, width=1000),
}


def scaled(numbers: Any) -> Any:
    return (numbers - numbers.mean(axis=0)) / numbers.std(axis=0, ddof=0)


def learn(facts: olapkit.Query, name: str, race: Race, runs: int) -> Times:
    """One fit. Neighbours do their work when they predict, so those predict their own rows too."""
    target = f"amount = {AMOUNT}" if name == "regression" else TARGET
    asked = {"target": target, "features": CATEGORIES + NUMBERS, "validation": "none"}

    def ours(q):
        found = mining.classify(q, algorithm=name, **asked, **race.settings)
        return (found.model, found.predict(q)) if name == "knn" else (found.model, None)

    def theirs(x, y):
        model = race.rival.fit(x, y)
        return (model, model.predict_proba(x)) if name == "knn" else (model, None)

    ours(facts.where("l_orderkey < 999"))
    for at in range(runs):
        q = facts.where(f"l_orderkey between {at * race.rows} and {(at + 1) * race.rows}")
        frame, y = exported(
            q, f"CAST({AMOUNT} AS DOUBLE)" if name == "regression" else TARGET, ordered=True
        )
        some, numbers = frame[:CHECKED].copy(), frame.select_dtypes("number")
        frame[list(numbers)] = scaled(numbers)
        coded = pd.concat([pd.get_dummies(frame[[name]]) for name in frame], axis=1)
        x = np.ascontiguousarray(coded.to_numpy(float))
        (their_time, (rival, _)), (our_time, (model, _)) = timed(theirs, x, y), timed(ours, q)
        rows = some.set_axis([each.name for each in model.features], axis=1)
        scores, y = model.scores(model.converted(rows)), y[:CHECKED]
        own = r2_score(y, scores[:, 0]) if name == "regression" else np.mean(scores.argmax(1) == y)
        assert own > rival.score(x[:CHECKED], y) - 0.02
        yield their_time, our_time


def on_blobs(race: Race, runs: int, ours: Callable[..., Any], agree: Callable[..., bool]) -> Times:
    for seed in range(runs):
        random = np.random.default_rng(seed)
        data = random.normal(0, 2, (K, race.width))[random.integers(K, size=race.rows)]
        data += random.normal(size=data.shape)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "points.parquet"
            columns = pa.table({f"x{at}": column for at, column in enumerate(data.T)})
            pq.write_table(columns, path, compression="none", use_dictionary=False)
            schema = {"facts": {"points": {"source": str(path), "materialize": "none"}}}
            with olapkit.build(schema, path.with_suffix(".duckdb")) as wh:
                ours(wh.cube().limit(2000))
                their_time, theirs = timed(race.rival, scaled(data))
                our_time, table = timed(ours, wh.cube())
        assert agree(theirs, table)
        yield their_time, our_time


def segment(name: str, race: Race, runs: int) -> Times:
    return on_blobs(
        race,
        runs,
        lambda q: mining.cluster(q, algorithm=name, **race.settings).to_arrow(),
        lambda theirs, table: adjusted_rand_score(theirs, table["cluster"]) > 0.99,
    )


def project(race: Race, runs: int) -> Times:
    return on_blobs(
        race,
        runs,
        lambda q: mining.reduce(q).to_arrow(),
        lambda theirs, table: np.allclose(abs(theirs[:, 0]), np.abs(table["pc1"]), atol=1e-6),
    )


def races(db: str, name: str, runs: int) -> tuple[Race, Times]:
    if race := LEARNERS.get(name):
        return race, learn(olapkit.open(db, log_usage=False).cube(), name, race, runs)
    if race := CLUSTERERS.get(name):
        return race, segment(name, race, runs)
    return REDUCERS[name], project(REDUCERS[name], runs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("db")
    parser.add_argument("names", nargs="*", default=[*LEARNERS, *CLUSTERERS, *REDUCERS])
    parser.add_argument("--runs", type=int, default=3)
    options, mean = parser.parse_args(), statistics.geometric_mean
    warnings.simplefilter("ignore")
    for name in options.names:
        race, times = races(options.db, name, options.runs)
        theirs, ours = np.transpose(list(times))
        print(
            f"{name}, {race.rows:,} rows: library {mean(theirs):.2f} s, olapkit {mean(ours):.2f} s;"
            f" {mean(ours / theirs):.2f} times as long (worst {max(ours / theirs):.2f})",
            flush=True,
        )


if __name__ == "__main__":
    main()
