import pytest


@pytest.fixture
def files(cube_from):
    """Make a query whose column `file` has these paths."""
    return lambda paths, **columns: cube_from({"file": list(map(str, paths)), **columns})
