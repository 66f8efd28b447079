from decimal import Decimal

import pyarrow as pa
import pytest

from olapkit.output import Heading, Shape, write


@pytest.fixture
def written(tmp_path):
    """Write a table and return the file."""

    def write_table(table, suffix, shape=None):
        target = tmp_path / f"result.{suffix}"
        write(table.to_reader(), shape or Shape(), None, target)
        return target

    return write_table


@pytest.fixture
def pivot():
    """Revenue by state and city against year, with totals, a gap and an unknown city."""
    rows = [
        ("ME", "Portland", 2025, 0, 2, "1200.50"),
        ("ME", "Portland", None, 1, 3, "1200.50"),
        ("ME", None, 2025, 2, 2, "1200.50"),
        ("ME", None, None, 3, 3, "1200.50"),
        ("OR", "Portland", 2024, 0, 1, "10.00"),
        ("OR", "Portland", 2025, 0, 2, "20.00"),
        ("OR", "Portland", None, 1, 3, "30.00"),
        ("OR", None, 2024, 0, 1, "-5.25"),
        ("OR", None, None, 1, 3, "-5.25"),
        ("OR", None, 2024, 2, 1, "4.75"),
        ("OR", None, 2025, 2, 2, "20.00"),
        ("OR", None, None, 3, 3, "24.75"),
        (None, None, 2024, 6, 1, "4.75"),
        (None, None, 2025, 6, 2, "1220.50"),
        (None, None, None, 7, 3, "1225.25"),
    ]
    names = ("state", "city", "year", "_grouping", "_column", "revenue")
    table = pa.Table.from_pylist(
        [dict(zip(names, (*row[:-1], Decimal(row[-1])), strict=True)) for row in rows]
    )
    across = (Heading("year", is_time=True),)
    shape = Shape((Heading("state"), Heading("city")), across, ("revenue",), {"revenue": "$,.2f"})
    return table, shape
