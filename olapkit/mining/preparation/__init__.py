"""Preparation that is fitted once, and then applies to any rows."""

from olapkit.mining.preparation.binning import Discretize, Smooth
from olapkit.mining.preparation.coding import Encode
from olapkit.mining.preparation.imputation import Impute
from olapkit.mining.preparation.pipeline import Preparation
from olapkit.mining.preparation.reduction import Reduce
from olapkit.mining.preparation.scaling import Scale
from olapkit.mining.preparation.screening import Screen
from olapkit.mining.preparation.selection import Select
from olapkit.mining.preparation.steps import Step

__all__ = [
    "Discretize",
    "Encode",
    "Impute",
    "Preparation",
    "Reduce",
    "Scale",
    "Screen",
    "Select",
    "Smooth",
    "Step",
]
