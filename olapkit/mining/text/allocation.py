"""Latent Dirichlet allocation by collapsed Gibbs sampling (Griffiths and Steyvers, 2004).

A sweep costs tokens times topics. scikit-learn's variational fit runs a Python loop for each
document, which is most of its time on short texts.
"""

from __future__ import annotations

import numpy as np

from olapkit.mining.arrays import Floats, Ints
from olapkit.mining.compiled import compiled
from olapkit.mining.text.corpus import Matrix, rows_of, tally

ALPHA, BETA = 0.1, 0.01
_SWEEPS, _AVERAGED = 200, 20


def allocate(counts: Matrix, k: int, seed: int) -> tuple[Floats, Floats, float]:
    """Each topic's term probabilities, each document's topic shares, and their perplexity."""
    random, repeats, rows = np.random.default_rng(seed), counts.data.astype(int), rows_of(counts)
    documents, terms = (np.repeat(at, repeats).astype(np.int32) for at in (rows, counts.indices))
    topics = random.integers(k, size=len(terms), dtype=np.int32)
    by_document = tally(documents, topics, (counts.shape[0], k)).toarray()
    by_term = tally(terms, topics, (counts.shape[1], k)).toarray()
    mixes, weights = np.zeros_like(by_document), np.zeros_like(by_term)
    for left in range(_SWEEPS, 0, -1):
        _sweep(documents, terms, topics, by_document, by_term, random.random(len(terms)))
        if left <= _AVERAGED:
            mixes += by_document + ALPHA
            weights += by_term + BETA
    order = np.argsort(-weights.sum(axis=0), kind="stable")
    mixes = (mixes / mixes.sum(axis=1, keepdims=True))[:, order]
    weights = (weights / weights.sum(axis=0))[:, order]
    chances = sum(mixes[rows, at] * weights[counts.indices, at] for at in range(k))
    return weights.T, mixes, float(np.exp(-np.average(np.log(chances), weights=repeats)))


@compiled
def _sweep(
    documents: Ints, terms: Ints, topics: Ints, by_document: Floats, by_term: Floats, draws: Floats
) -> None:
    """Draw each token's topic again, given those of all other tokens."""
    k = by_term.shape[1]
    sizes = by_term.sum(axis=0) + BETA * len(by_term)
    scales, sums = 1 / sizes, np.empty(k)
    for token in range(len(terms)):
        document, term, old = documents[token], terms[token], topics[token]
        by_document[document, old] -= 1
        by_term[term, old] -= 1
        sizes[old] -= 1
        scales[old] = 1 / sizes[old]
        total = 0.0
        for at in range(k):
            total += (by_document[document, at] + ALPHA) * (by_term[term, at] + BETA) * scales[at]
            sums[at] = total
        new, drawn = 0, draws[token] * total
        for at in range(k - 1):
            new += sums[at] < drawn
        topics[token] = new
        by_document[document, new] += 1
        by_term[term, new] += 1
        sizes[new] += 1
        scales[new] = 1 / sizes[new]
