import numpy as np
import pytest

from olapkit import OlapError, mining


def both(q, **asked):
    return [mining.itemsets(q, algorithm="apriori", max_rows=n, **asked) for n in (0, 10**9)]


@pytest.mark.parametrize(
    "asked",
    [
        {"basket": "ticket", "item": "product.category", "min_support": "0.5%"},
        {"basket": ["customer.id", "date.month"], "item": "product.department", "kind": "closed"},
        {"basket": "ticket", "item": ["product.family", "product.department", "channel"]},
        {"item": ["store.city", "channel", "price"], "kind": "maximal", "max_size": 2},
        {"basket": "ticket", "item": "product.name", "min_support": "100%"},
    ],
)
def test_the_engine_counts_what_memory_does(galaxy, statements, asked):
    q = galaxy.cube("sales").slice("date.quarter", "2025-Q1")
    mining.itemsets(q, algorithm="apriori", max_rows=0, **asked)
    assert (
        max(rows for _, rows in statements)
        < 1000
        < q.measures(n="count(*)").to_arrow()[0][0].as_py()
    )
    stored, read = both(q, **asked)
    assert stored.table.to_pylist() == read.table.to_pylist()
    assert stored.summary == read.summary and stored.scans[1:] == read.scans[1:]


def test_cells_missing_values_and_no_rows(cube_from):
    rows = {"b": [1, 1, 1, 2, 2, None, 3], "x": [0.5, 0.5, np.inf, np.inf, np.nan, 0.5, None]}
    q = cube_from(rows)
    found = both(q, basket="b", item="x", min_support=1)[0]
    assert found.table["items"].to_pylist() == [[np.inf], [0.5], [0.5, np.inf]]
    assert "3 baskets (1 row without one left out)" in found.summary
    for other in (q.by("b", "x").measures(n="count(*)"), q.where("b > 9")):
        stored, read = both(other, item=["b", "x"], min_support=1)
        assert stored.table.to_pylist() == read.table.to_pylist()


@pytest.mark.parametrize("kind", ["closed", "maximal"])
def test_a_hopeless_search_is_refused_by_an_estimate(cube_from, kind):
    """Counting up to this limit would take hours, and more memory than there is."""
    baskets, items = np.nonzero(np.random.default_rng(0).random((2000, 200)) < 0.7)
    q = cube_from({"b": baskets, "i": items})
    with pytest.raises(OlapError, match="raise min_support"):
        mining.itemsets(q, basket="b", item="i", min_support=50, kind=kind, max_patterns=10**9)
