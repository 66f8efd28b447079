from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

import olapkit
from olapkit import mining

ROWS = {
    "size": [float(at % 7) for at in range(30)],
    "colour": ["red", "green", "blue"] * 10,
    "kind": ["big" if at % 7 > 3 else "small" for at in range(30)],
}
ALGORITHMS = ["c45", "cn2", "ripper", "naive-bayes", "bayesian-network", "logistic"]


class Fitted(mining.Mined):
    """Stands for a result of `classify`, which is fitted when it is first used."""

    def __init__(self):
        pass

    def __eq__(self, other):
        return isinstance(other, Fitted)

    @property
    def model(self):
        with TemporaryDirectory() as folder:
            pq.write_table(pa.table(ROWS), path := Path(folder, "rows.parquet"))
            q = olapkit.open(path).cube()
        return mining.classify(q, target="kind", algorithm="naive-bayes", validation="none").model


EXAMPLES = [
    *(
        {
            "method": "classify",
            "arguments": {"target": "kind", "algorithm": algorithm, "folds": 2},
            "rows": ROWS,
        }
        for algorithm in ALGORITHMS
    ),
    {"method": "classify", "arguments": {"target": "size", "folds": 2}, "rows": ROWS},
    {"method": "compare_models", "arguments": {"target": "kind", "folds": 2}, "rows": ROWS},
    {"method": "predict", "arguments": {"model": Fitted()}, "rows": ROWS},
    {
        "method": "backpropagate",
        "arguments": {"target": "kind", "features": ["size"]},
        "rows": ROWS,
    },
]
