"""Fewer columns by a change of basis: principal components, wavelets, Fourier terms."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa

from olapkit.errors import OlapError, require, suggest
from olapkit.mining.preparation import columns as cols
from olapkit.mining.preparation.columns import Floats
from olapkit.mining.preparation.steps import Step, Training, Transform, expect

Reduction = Literal["pca", "wavelet", "fourier"]
MOST_COLUMNS = 4096
_Basis = tuple[Floats, list[str]]


@dataclass(frozen=True)
class Reduce(Step):
    """Replace numeric columns by the `k` strongest coefficients, or enough to keep `energy`.

    `pca` centres the columns, and scales them unless `standardize` is false. For `wavelet` and
    `fourier` each row is a series, in the order of its columns; a wavelet pads it with zeros to a
    power of two. A missing value counts as its column's mean.
    """

    method: Reduction = "pca"
    columns: Sequence[str] = ()
    k: int | None = None
    energy: float = 0.95
    standardize: bool = True
    wavelet: str = "haar"

    def check(self) -> None:
        expect(self.k is None or self.k >= 1, "k", self.k, "1 or more")
        expect(0 < self.energy <= 1, "energy", self.energy, "a share above 0, up to 1")

    def fit(self, data: Training) -> list[Transform]:
        names = data.numeric(self.columns)
        if len(names) > MOST_COLUMNS:
            cause = f"A reduction takes at most {MOST_COLUMNS:,} columns, not {len(names):,}."
            raise OlapError("too-large", cause, "use a coarser level, or name fewer columns.")
        values = cols.matrix(data.table, names)
        if not values.size:
            return []
        size = len(names)
        means, units = _fill(values), np.ones(size)
        centres = means if self.method == "pca" else np.zeros(size)
        if self.method == "pca":
            varied = np.ptp(values, axis=0) > 0
            values -= means
            values[:, ~varied] = 0
            if self.standardize:
                units[varied] = np.sqrt(np.einsum("ij,ij->j", values, values) / len(values))[varied]
                values /= units
            basis, energies = _principal(values) if varied.any() else (np.eye(size), np.zeros(size))
            labels = [f"pc{at + 1}" for at in range(len(basis))]
        else:
            basis, labels = (
                _fourier(size) if self.method == "fourier" else _wavelets(size, self.wavelet)
            )
            energies = ((values @ basis.T) ** 2).sum(axis=0)
        shares = energies / (energies.sum() or 1)
        order = np.argsort(-shares.round(12), kind="stable")
        enough = int(np.searchsorted(shares[order].cumsum(), self.energy - 1e-12)) + 1
        kept = np.sort(order[: self.k or (enough if shares.any() else 1)])
        plain = (each.tolist() for each in (means, centres, units, basis[kept], shares[kept]))
        return [Projection(names, [labels[at] for at in kept], *plain)]


@dataclass(frozen=True)
class Projection(Transform, kind="projection"):
    """A line of `basis` for each of `names`, and the share of the variance or energy it holds."""

    columns: list[str]
    names: list[str]
    means: list[float]
    centres: list[float]
    units: list[float]
    basis: list[list[float]]
    shares: list[float]

    def apply(self, table: pa.Table) -> pa.Table:
        values = cols.matrix(table, self.columns)
        np.copyto(values, np.array(self.means, float), where=np.isnan(values))
        values -= self.centres
        made = np.array(self.basis, float) / self.units @ values.T
        return cols.replace(table, self.columns, dict(zip(self.names, made, strict=True)))

    def restore(self, table: pa.Table) -> pa.Table:
        """The original columns, as nearly as the kept coefficients give them."""
        values = cols.matrix(table, self.names) @ np.array(self.basis) * self.units + self.centres
        made = dict(zip(self.columns, map(cols.array, values.T), strict=True))
        return cols.replace(table, self.names, made)

    def __str__(self) -> str:
        parts = [f"{name} {share:.1%}" for name, share in zip(self.names, self.shares, strict=True)]
        listed = ", ".join(parts[:8]) + (", ..." if len(parts) > 8 else "")
        kept = f"{len(parts)}, which keep {sum(self.shares):.1%}"
        return f"{len(self.columns)} columns become {kept}: {listed}"


def _fill(values: Floats) -> Floats:
    """Put each column's mean in its gaps, and return the means."""
    means = values.mean(axis=0)
    for at in np.flatnonzero(np.isnan(means)):
        gaps = np.isnan(values[:, at])
        values[gaps, at] = means[at] = 0 if gaps.all() else values[~gaps, at].mean()
    return np.asarray(means)


def _principal(values: Floats) -> tuple[Floats, Floats]:
    """The components, and the variance along each."""
    model = require("sklearn.decomposition", "mining").PCA(copy=False).fit(values)
    return model.components_, model.explained_variance_


def _fourier(size: int) -> _Basis:
    """Real, orthonormal waves, named by how many cycles they make in a row."""
    waves = np.fft.rfft(np.eye(size), axis=0)
    named = {"mean": waves[0].real}
    for cycles in range(1, len(waves)):
        named[f"cos{cycles}"] = waves[cycles].real
        if 2 * cycles < size:
            named[f"sin{cycles}"] = -waves[cycles].imag
    basis = np.array(list(named.values()))
    return basis / np.linalg.norm(basis, axis=1, keepdims=True), list(named)


def _wavelets(size: int, name: str) -> _Basis:
    """`smooth`, then details from coarse to fine, as `detailSCALE_POSITION`."""
    pywt = require("pywt", "mining")
    known = [each for each in pywt.wavelist(kind="discrete") if pywt.Wavelet(each).orthogonal]
    if name not in known:
        cause = f"There is no orthogonal wavelet '{name}'."
        raise OlapError("bad-value", cause, suggest(name, known, "wavelets"))
    smooth, details = np.eye(1 << (size - 1).bit_length(), size), []
    while len(smooth) > 1:
        smooth, detail = pywt.dwt(smooth, name, mode="periodization", axis=0)
        details.append(detail)
    details.reverse()
    names = [f"detail{n + 1}_{at + 1}" for n, each in enumerate(details) for at in range(len(each))]
    return np.vstack([smooth, *details]), ["smooth", *names]
