from typing import get_args

import numpy as np

from olapkit.mining.clustering.models import ClusterModel, Nearest
from olapkit.mining.clustering.settings import DENSITIES, Algorithm
from olapkit.mining.clustering.space import Feature, Space

ROWS = {
    "x": [at % 5 + 20.0 * (at % 2) for at in range(30)],
    "y": [at % 7 + 20.0 * (at % 2) for at in range(30)],
    "colour": ["red", "green", "blue"] * 10,
}


class Model(ClusterModel):
    """Two centres. The contract compares arguments, and arrays have no plain equality."""

    def __eq__(self, other):
        return str(vars(self)) == str(vars(other))


SPACE = Space([Feature("x", "x", "number")], "euclidean", 2.0, "none")
MODEL = Model("kmeans", SPACE, Nearest(np.array([[0.0], [20.0]]), np.arange(2)), np.arange(2))

EXAMPLES = [
    *(
        {
            "method": "cluster",
            "arguments": {"algorithm": algorithm, "labels": "colour"}
            | ({} if algorithm in DENSITIES else {"k": 2}),
            "rows": ROWS,
        }
        for algorithm in get_args(Algorithm)
    ),
    {"method": "cluster", "arguments": {"algorithm": "kmedoids", "max_k": 3}, "rows": ROWS},
    {"method": "choose_k", "arguments": {"max_k": 3}, "rows": ROWS},
    {"method": "assign", "arguments": {"model": MODEL}, "rows": ROWS},
]
