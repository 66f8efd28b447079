"""Ways to read and compare results."""

from contextlib import contextmanager

import pytest

from olapkit import OlapError


def rows(result):
    table = result if hasattr(result, "num_rows") else result.to_arrow()
    return [list(row) for row in zip(*(each.to_pylist() for each in table.columns), strict=True)]


def assert_same(got, expected):
    """Integers and decimals must be exact. Floats may differ in their last digits."""
    near = [
        [
            pytest.approx(each, rel=1e-9, abs=1e-9) if isinstance(each, float) else each
            for each in row
        ]
        for row in expected
    ]
    assert got == near


@contextmanager
def refused(code, *words):
    with pytest.raises(OlapError) as raised:
        yield raised
    assert raised.value.code == code, raised.value
    assert all(word in str(raised.value) for word in words), raised.value
