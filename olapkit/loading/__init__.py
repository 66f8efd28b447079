"""Sources to tables. A load changes a draft, and returns what changed. See docs/loading.md."""

from olapkit.loading.change import Change
from olapkit.loading.metadata import history, lineage, quarantine
from olapkit.loading.pipeline import build, load

__all__ = ["Change", "build", "history", "lineage", "load", "quarantine"]
