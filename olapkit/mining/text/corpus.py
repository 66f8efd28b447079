"""A query's rows as documents, and their terms as a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from olapkit.api import Query
from olapkit.errors import OlapError, Place, counted, require
from olapkit.layout.tables import ROW
from olapkit.mining.arrays import Coded, Floats, combined, encode
from olapkit.mining.reading import cube_of, has_cells, no_data, read, title
from olapkit.mining.text.words import Analyzer, is_unspaced
from olapkit.mining.thresholds import Support, least_count

Matrix: TypeAlias = Any
"""A `scipy.sparse.csr_array`."""
Indices: TypeAlias = NDArray[np.integer]

sparse: Any = require("scipy.sparse", "mining")

_EXCERPT = 80


class Corpus(NamedTuple):
    """The rows that have a text: each one's document, its text, and the other columns read."""

    documents: Coded
    texts: pa.Array
    others: list[pa.ChunkedArray]
    left_out: int

    @property
    def size(self) -> int:
        return len(self.documents.members)

    @property
    def firsts(self) -> Indices:
        """Each document's first row."""
        return np.unique(self.documents.codes, return_index=True)[1]

    def excerpts(self) -> pa.Array:
        """How each document begins."""
        texts = self.texts.take(self.firsts)
        cut = pc.utf8_slice_codeunits(texts, 0, _EXCERPT - 1).cast(pa.string())
        marked = pc.binary_join_element_wise(cut, "…", "")
        is_long = pc.greater(pc.utf8_length(texts), _EXCERPT)
        return pc.if_else(is_long, marked, texts).cast(pa.string())

    def bag(self, analyzer: Analyzer) -> Bag:
        return bag_of(self.texts, analyzer, self.documents.codes, self.size)

    def describe(self) -> str:
        note = f" ({counted(self.left_out, 'row')} without text or a name left out)"
        return counted(self.size, "document") + (note if self.left_out else "")


class Bag(NamedTuple):
    """How often each document, a row, has each term. The terms are sorted."""

    counts: Matrix
    terms: pa.Array

    @property
    def spread(self) -> Indices:
        """The number of documents with each term."""
        return np.bincount(self.counts.indices, minlength=len(self.terms))

    @property
    def idf(self) -> Floats:
        """Smoothed as if one more document had every term, and so that no term weighs nothing."""
        return np.asarray(np.log((1 + self.counts.shape[0]) / (1 + self.spread)) + 1)

    def common(self, min_documents: Support) -> Bag:
        """Without the terms that too few documents have."""
        least = least_count(min_documents, self.counts.shape[0], "min_documents")
        kept = np.flatnonzero(self.spread >= least)
        return Bag(self.counts[:, kept], self.terms.take(kept))

    def over(self, terms: pa.Array) -> Matrix:
        """The counts with a column for each of other terms."""
        places = pc.index_in(self.terms, terms).fill_null(-1).to_numpy()
        known = np.flatnonzero(places >= 0)
        return self.counts @ tally(known, places[known], (len(self.terms), len(terms)))

    def tfidf(self) -> Matrix:
        return weighted(self.counts, self.idf)

    def filled(self) -> Bag:
        """Itself, unless it has no terms."""
        if not self.counts.shape[0]:
            raise no_data("The query has no text.")
        if not len(self.terms):
            fix = "lower 'min_documents', keep the stop words, or widen the filter."
            raise no_data("No term is left in these texts.", fix)
        return self


def read_corpus(
    q: Query, text: str, document: Sequence[str] | None, others: Sequence[str] = ()
) -> Corpus:
    """With `document` None each row is one, and else those that share these columns are.

    By default those are the query's levels, the fact's key or the row's id. A cell is read once
    for each of its facts, so that a text which repeats counts as often as it does among the facts.
    """
    if document is not None and not document:
        levels = [each.name for each in q.shape.levels] if has_cells(q) else cube_of(q).fact.key
        document = levels or [ROW]
    weights = ["facts = count(*)"] if has_cells(q) else []
    names = (text, *others, *(document or ()), *weights)
    table = read(q, {str(at): name for at, name in enumerate(names)})
    if weights:
        table = table.take(np.repeat(np.arange(len(table)), table.columns[-1].fill_null(0)))
    texts = table.column(0)
    if not _holds_text(texts.type) and texts.null_count < len(texts):
        cause = f"'{title(text)}' does not hold text."
        raise OlapError("not-text", cause, "name a column that does.", Place("text"))
    keys = range(1 + len(others), len(names) - len(weights))
    texts = texts.cast(pa.large_string()).fill_null("")
    is_read = pc.invert(pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)))
    for at in keys:
        is_read = pc.and_(is_read, table.column(at).is_valid())
    rows = table.filter(is_read)
    named = combined([rows.column(at) for at in keys] or [pa.array(np.arange(len(rows)))])
    texts = rows.column(0).cast(pa.large_string()).combine_chunks()
    return Corpus(named, texts, rows.columns[1 : keys.start], len(table) - len(rows))


def stream(texts: pa.Array, analyzer: Analyzer) -> tuple[Indices, Indices, pa.Array]:
    """Each token's text and code, in their order, and the tokens that the codes stand for.

    Arrow cuts at spaces, so that Python reads each distinct piece only once.
    """
    cut = pc.utf8_split_whitespace(texts)
    pieces = cut.flatten().dictionary_encode()
    found = list(map(analyzer.tokens, pieces.dictionary.to_pylist()))
    codes, members = encode(pa.array(list(chain.from_iterable(found)), pa.string()))
    starts = np.cumsum([0, *map(len, found)])
    tokens = pa.LargeListArray.from_arrays(starts, codes).take(pieces.indices)
    owners = cut.value_parent_indices().take(tokens.value_parent_indices())
    return owners.to_numpy(), tokens.flatten().to_numpy(), members


def bag_of(
    texts: pa.Array, analyzer: Analyzer, documents: Indices | None = None, size: int = 0
) -> Bag:
    """Count terms by text, or by each text's document among `size`. No n-gram spans two texts."""
    owners, codes, tokens = stream(texts, analyzer)
    rows, columns, terms = [owners], [codes], [tokens]
    if analyzer.ngrams > 1:
        is_word = np.array([not is_unspaced(each) for each in tokens.to_pylist()], bool)[codes]
        continues = np.append((owners[1:] == owners[:-1]) & is_word[1:] & is_word[:-1], False)
        ends, runs = np.arange(len(codes)), codes.astype(np.int64)
        for _ in range(analyzer.ngrams - 1):
            longer = continues[ends]
            ends = ends[longer] + 1
            pairs, runs = np.unique(runs[longer] * len(tokens) + codes[ends], return_inverse=True)
            heads, lasts = np.divmod(pairs, max(len(tokens), 1))
            rows.append(owners[ends])
            columns.append(runs + sum(map(len, terms)))
            terms.append(
                pc.binary_join_element_wise(terms[-1].take(heads), tokens.take(lasts), " ")
            )
    ranks, members = encode(pa.concat_arrays(terms))
    at = np.concatenate(rows)
    at, size = (at, len(texts)) if documents is None else (documents[at], size)
    return Bag(tally(at, ranks[np.concatenate(columns)], (size, len(members))), members)


def tally(rows: Indices, columns: Indices, shape: tuple[int, int]) -> Matrix:
    """How often each pair occurs. Indices have 32 bits, which scikit-learn asks for."""
    pairs = rows.astype(np.int32), columns.astype(np.int32)
    return sparse.csr_array((np.ones(len(rows)), pairs), shape=shape)


def weighted(counts: Matrix, weights: Floats) -> Matrix:
    """Each column times its weight, and then each row scaled to length 1."""
    found = counts.copy()
    found.data *= weights[found.indices]
    rows = rows_of(found)
    found.data /= np.sqrt(np.bincount(rows, found.data**2))[rows]
    return found


def rows_of(matrix: Matrix) -> Indices:
    """The row of each stored value."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def best(groups: Indices, scores: Floats, top: int | None, ties: Indices) -> Indices:
    """The places of each group's `top` highest scores, by group and then from the highest on."""
    order = np.lexsort((ties, -scores.round(12), groups))
    if top is None:
        return order
    ordered = groups[order]
    return order[np.arange(len(order)) - np.searchsorted(ordered, ordered) < top]


def _holds_text(kind: pa.DataType) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
