import pytest

import olapkit


@pytest.fixture(scope="session")
def links(cube_from):
    """Make a cube from tuples of `source`, `target` and `sign`."""

    def build(rows, names=("source", "target", "sign")):
        return cube_from(dict(zip(names, map(list, zip(*rows, strict=True)), strict=False)))

    return build


@pytest.fixture(scope="session")
def bitcoin(reference_data):
    path, names = reference_data / "soc-sign-bitcoinotc.csv.gz", ["source", "target", "sign", "at"]
    source = {"path": str(path), "header": 0, "names": names}
    return olapkit.build({"facts": {"trust": {"source": source}}}).cube()
