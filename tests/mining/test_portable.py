"""The SQL of the methods that count in the engine has to translate to other engines."""

import duckdb
import numpy as np
import pytest
import sqlglot
from scipy import stats
from sqlglot import exp

from olapkit import mining
from olapkit.mining.portable import BUCKETS, scrambled

FEATURES = ["price", "sold_on", "product.name", "channel", "customer.age"]
TRAINING = {"target": "customer.segment", "features": FEATURES, "max_rows": 0}
METHODS = {
    "tree": lambda q: mining.classify(q, max_depth=3, **TRAINING),
    "bayes": lambda q: mining.classify(q, algorithm="naive-bayes", **TRAINING),
    "apriori": lambda q: mining.itemsets(
        q, basket="ticket", item="product.family", algorithm="apriori", max_rows=0
    ),
    "kmeans": lambda q: mining.cluster(
        q, features=["price", "sold_on", "channel"], algorithm="sql-kmeans", k=2, scale="log"
    ),
}


@pytest.mark.parametrize("name", METHODS)
def test_no_construct_is_duckdbs_alone(galaxy, statements, name):
    METHODS[name](galaxy.cube("sales").slice("date.month", "2025-03"))
    assert len(statements) > 3
    for statement, _ in statements:
        tree = sqlglot.parse_one(statement.to_sql(), "duckdb")
        assert not tree.find(exp.Anonymous)
        assert all(each.alias for each in tree.find_all(exp.Subquery))
        for dialect in ("postgres", "trino"):
            tree.sql(dialect, unsupported_level=sqlglot.ErrorLevel.RAISE)


def test_scrambled_numbers_are_even_and_unrelated():
    rows = duckdb.sql(f"SELECT {scrambled('i', 1)}, {scrambled('i', 2)} FROM range(20000) t(i)")
    one, other = np.array(rows.fetchall()).T / BUCKETS
    assert stats.kstest(one, "uniform").pvalue > 0.01
    assert abs(np.corrcoef([one[1:], one[:-1], other[1:]]) - np.eye(3)).max() < 0.03
