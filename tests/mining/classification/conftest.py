import numpy as np
import pyarrow as pa
import pytest


@pytest.fixture(scope="session")
def rows():
    """The label is whether `a` is large or else the colour is red, with a little noise."""
    random = np.random.default_rng(0)
    size = 600
    a, colour = random.integers(0, 20, size) / 10, random.choice(["red", "it's", "b", "c"], size)
    is_yes = ((a > 1) ^ (colour == "red")) ^ (random.random(size) < 0.03)
    return pa.table(
        {
            "a": pa.array(a, mask=random.random(size) < 0.04),
            "colour": pa.array(colour, mask=random.random(size) < 0.04),
            "noise": random.integers(0, 5, size),
            "label": pa.array(np.where(is_yes, "yes", "no"), mask=np.arange(size) < 7),
        }
    )


@pytest.fixture(scope="session")
def q(cube_from, rows):
    return cube_from(rows)
