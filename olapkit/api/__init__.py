"""Warehouse and Query: the one door to the data. It owns transactions."""

from olapkit.api.query import Query
from olapkit.api.results import Result
from olapkit.api.rows import Rows
from olapkit.api.warehouse import Warehouse, build, open

__all__ = ["Query", "Result", "Rows", "Warehouse", "build", "open"]
