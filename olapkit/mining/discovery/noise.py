"""How widely scores scatter where nothing has happened."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from olapkit.mining.arrays import Floats


class Noise(NamedTuple):
    """The variance of some scores, and the degrees of freedom behind that estimate."""

    variance: float
    freedom: float

    @classmethod
    def of(cls, squares: Floats, fitted: int = 0) -> Noise:
        """From squared scores, of which a few may be true findings: large ones are capped."""
        if len(squares) <= fitted:
            return cls(1.0, 0.0)
        cap = 6.25 * np.median(squares) / 0.455
        return cls(float(np.minimum(squares, cap).mean() / 0.977), 0.8 * (len(squares) - fitted))

    def toward(self, prior: Noise, weight: float) -> Noise:
        """Pooled with a wider estimate, which counts as so many degrees of freedom."""
        weight = min(weight, prior.freedom)
        if not (freedom := self.freedom + weight):
            return self
        return Noise((self.variance * self.freedom + prior.variance * weight) / freedom, freedom)
