"""k-means and Gaussian mixtures, which scikit-learn fits."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from olapkit.errors import OlapError, Place, require
from olapkit.mining.arrays import Floats
from olapkit.mining.clustering.distances import Metric
from olapkit.mining.clustering.models import Fit, Gaussians, Nearest
from olapkit.mining.clustering.settings import Settings
from olapkit.mining.clustering.starts import starts

_MOST_COVARIANCES = 20_000_000
_FEW_NUMBERS = 200_000


@contextmanager
def tuned(points: Floats) -> Iterator[None]:
    """Fit a small input on one thread, as more would only wait for each other.

    Warnings on convergence are left out, since a result reports its iterations.
    """
    unconverged = require("sklearn.exceptions", "mining").ConvergenceWarning
    limits = require("threadpoolctl", "mining").threadpool_limits
    with warnings.catch_warnings(), limits(1 if points.size < _FEW_NUMBERS else None):
        warnings.simplefilter("ignore", unconverged)
        yield


def kmeans(points: Floats, metric: Metric, k: int, settings: Settings) -> Fit:
    """Lloyd's iterations, or Sculley's mini-batches (2010). The restart with the least SSE wins."""
    library = require("sklearn.cluster", "mining")
    in_batches = settings.algorithm == "minibatch-kmeans"
    restarts = settings.restarts or (3 if in_batches else 10)

    def fit(init: Any, runs: int) -> Any:
        shared = {"init": init, "n_init": runs, "random_state": settings.seed}
        if in_batches:
            size, passes = settings.sample or 4096, settings.iterations or 100
            # Moving the centres of small clusters would lose the rare segments.
            shared |= {"batch_size": size, "max_iter": passes, "reassignment_ratio": 0}
            return library.MiniBatchKMeans(k, **shared).fit(points)
        return library.KMeans(k, max_iter=settings.iterations or 300, **shared).fit(points)

    details: dict[str, Any] = {}
    if settings.centres is None and settings.start in (None, "kmeans++"):
        best = fit("k-means++", restarts)
    else:
        begun = starts(points, Metric("euclidean"), k, settings, restarts)
        runs = ((fit(centres, 1), {"starts": steps}) for centres, steps in begun)
        best, details = min(runs, key=lambda run: run[0].inertia_)
    rule = Nearest(best.cluster_centers_, np.arange(k))
    return Fit({"cluster": best.labels_}, rule, k, {"iterations": best.n_iter_}, details)


def mixture(points: Floats, metric: Metric, k: int, settings: Settings) -> Fit:
    """Expectation-maximization. The restart with the greatest likelihood wins."""
    rows, width = points.shape
    if k * width**2 > _MOST_COVARIANCES or rows < 2:
        cause = f"A mixture of {k} cannot be fitted to {rows:,} rows of {width:,} coordinates."
        raise OlapError("bad-value", cause, "use kmeans.", Place("algorithm"))
    form = (settings.covariance or "full").replace("diagonal", "diag")
    restarts = settings.restarts or 3

    def fit(runs: int, **start: Any) -> Any:
        model = require("sklearn.mixture", "mining").GaussianMixture(
            k, covariance_type=form, n_init=runs, random_state=settings.seed, **start
        )
        try:
            return model.set_params(max_iter=settings.iterations or 300).fit(points)
        except ValueError:
            cause = "A component has collapsed onto too few distinct rows."
            raise OlapError("bad-value", cause, "scale the features, or lower 'k'.") from None

    if settings.centres is None and settings.start in (None, "kmeans++"):
        best = fit(restarts)
    else:
        begun = starts(points, metric, k, settings, restarts)
        runs = (fit(1, **_around(centres, points, metric, form)) for centres, _ in begun)
        best = max(runs, key=lambda run: run.lower_bound_)
    spread = best.covariances_
    if form in ("diag", "spherical"):
        spread = spread.reshape(k, 1, -1) * np.eye(width)
    rule = Gaussians(best.weights_, best.means_, np.broadcast_to(spread, (k, width, width)).copy())
    (outcome, likelihood), triangle = rule.weigh(points), width * (width + 1) // 2
    shapes = {"full": k * triangle, "tied": triangle, "diag": k * width, "spherical": k}[form]
    bic = (shapes + k * width + k - 1) * float(np.log(rows)) - 2 * likelihood
    figures = {"iterations": best.n_iter_, "log_likelihood": likelihood, "bic": bic}
    return Fit(outcome, rule, k, figures, {})


def _around(centres: Floats, points: Floats, metric: Metric, form: str) -> dict[str, Any]:
    """Equal, round components at these centres, as wide as the rows lie around them."""
    k, width = centres.shape
    precision = width / (np.mean(metric.nearest(points, centres)[1] ** 2) or 1.0)
    unit = np.eye(width)
    shapes = {"full": [unit] * k, "tied": unit, "diag": np.ones((k, width)), "spherical": [1] * k}
    return {
        "means_init": centres,
        "weights_init": np.full(k, 1 / k),
        "precisions_init": precision * np.asarray(shapes[form]),
    }
