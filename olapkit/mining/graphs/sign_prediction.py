"""`predict_signs`."""

from __future__ import annotations

from itertools import product
from typing import Literal

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.mining.arrays import Coded, Codes
from olapkit.mining.classification.tested import Tested
from olapkit.mining.classification.validation import plan_validation
from olapkit.mining.graphs.held_out import Algorithm, Trial
from olapkit.mining.graphs.signs import SIDES, Opposite, Ties, read_ties, unrated
from olapkit.mining.methods import method, within
from olapkit.mining.reading import no_data
from olapkit.mining.results import Mined

_VOTES = {
    "balance": [a * b for (_, a), (_, b) in product(SIDES, SIDES)],
    "status": [
        int(np.sign((a if u_rates else -a) - (b if v_rates else -b)))
        for (u_rates, a), (v_rates, b) in product(SIDES, SIDES)
    ],
}
"""The sign that each theory expects of a tie, in each kind of triad."""


@method
def predict_signs(
    q: Query,
    *,
    source: str,
    target: str,
    sign: str,
    algorithm: Algorithm = "logistic",
    folds: int = 10,
    opposite: Opposite = "keep",
    show: Literal["metrics", "confusion", "predictions"] = "metrics",
    seed: int = 0,
) -> Mined:
    """Predict whether a tie is positive or negative from the ties around it.

    The features are signed degrees and 16 kinds of triad (Leskovec, Huttenlocher and Kleinberg,
    2010). A held-out pair's ties, both ways, are in no feature. The metrics include the accuracy
    of a vote of the triads under each theory, in which a draw says positive.

    Args:
        source: Who rates.
        target: Who is rated.
        sign: The rating: above 0 or true is positive, and below 0 or false is negative.
        algorithm: One of those of `classify`.
        folds: The number of folds.
        opposite: What ratings of both signs from one source to one target give: both ties, a
            negative tie, the sign of the sum, or no tie.
        show: With `predictions`, the likely sign of each row whose rating is missing.
        seed: Decides the folds.

    Examples:
        olapkit mine predict-signs trust.csv --source rater --target rated --sign rating
    """
    within("folds", folds, 2)
    ties = read_ties(q, source, target, sign, opposite, directed=True)
    count = len(ties)
    pairs, units = np.unique(ties.network.pairs(ties.u, ties.v), return_inverse=True)
    if len(set(ties.sign)) < 2 or len(pairs) < 2:
        raise no_data("Learning signs needs two pairs or more, and ties of both signs.")
    if show == "predictions":
        ties = unrated(ties)
    classes = np.select([ties.sign > 0, ties.sign < 0], [1, 0], -1).astype(np.int32)
    trial = Trial(q, Coded(classes, pa.array([-1, 1])), algorithm, seed)
    if show == "predictions":
        known, asked = np.split(np.arange(len(ties)), [count])
        rows = features(ties, known, ties.triads(known))
        model = trial.fit(rows, known)
        outcome = model.outcome(model.scores(rows.take(asked)))
        ends = ties.rows(asked).select(["source", "target"]).to_pydict()
        table = pa.table(ends | {name: outcome[name] for name in ("prediction", "probability")})
        return Mined(q, table, f"Pairs without a rating: {len(asked):,}.", {"probability": ".1%"})
    hits = dict.fromkeys(_VOTES, 0)

    def featurize(train: Codes) -> pa.Table:
        triads = ties.triads(train)
        for theory, votes in _VOTES.items():
            hits[theory] += int(np.delete((triads @ votes >= 0) == (ties.sign > 0), train).sum())
        return features(ties, train, triads)

    plan = plan_validation("k-fold", folds, None, seed, len(pairs), False, "pair")
    splits = plan.splits_of_units(classes.astype(np.int64), units)
    model, evaluation = trial.test(featurize, plan, splits)
    votes = {f"{theory}_accuracy": each / count for theory, each in hits.items()}
    result = Tested(q, model, evaluation, 0, {"rows": count, **votes})
    result.summary = ties.network.summary(
        f"{algorithm} predicts the signs of {ties}.",
        f"Tested by {plan}. Precision and recall are those of negative ties.",
    )
    return result.confusion() if show == "confusion" else result


def features(ties: Ties, known: Codes, triads: Codes) -> pa.Table:
    """Logarithms of counts of `known` ties. No tie counts towards its own features."""
    columns = {f"triad_{at}": each for at, each in enumerate(triads.T)}
    columns["triads"] = triads.sum(axis=1)
    is_known = np.bincount(known, minlength=len(ties)) > 0
    for (name, end), sign in product((("given", ties.u), ("received", ties.v)), (1, -1)):
        counted = is_known & (ties.sign == sign)
        columns[f"{name}_{sign}"] = np.bincount(end, counted)[end] - counted
    return pa.table({name: np.log1p(each) for name, each in columns.items()})
