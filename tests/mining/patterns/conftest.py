import gzip

import pyarrow as pa
import pytest


@pytest.fixture(scope="session")
def baskets_of(cube_from):
    """Make a query with the columns `basket` and `item`. An empty basket has a NULL item."""

    def build(baskets):
        rows = [(at, item) for at, basket in enumerate(baskets) for item in basket or [None]]
        return cube_from(pa.table(list(map(list, zip(*rows, strict=True))), ["basket", "item"]))

    return build


@pytest.fixture(scope="session")
def fimi(reference_data):
    def read(name):
        with gzip.open(reference_data / "fimi" / f"{name}.dat.gz", "rt") as file:
            return [list(map(int, line.split())) for line in file]

    return read
