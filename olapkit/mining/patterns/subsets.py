"""Finds the subsets of frequent itemsets, which are frequent too.

A set's key is the sum of random weights of its items, so taking an item away is one subtraction.
The keys of the stored sets are checked to differ, and only stored sets are looked up: a look-up
is exact.
"""

from __future__ import annotations

import itertools
from typing import NamedTuple

import numpy as np

from olapkit.kernels.native import Pointer, Words, inlined, kernel, pointer
from olapkit.mining.arrays import Flags, Ints
from olapkit.mining.patterns.found import Found
from olapkit.mining.patterns.lists import Lists


class Index(NamedTuple):
    """The items' weights, the sets' keys, and a hash table of positions, counted from 1."""

    weights: Words
    keys: Words
    table: Ints


def random_weights(items: int, seed: int = 0) -> Words:
    return np.random.default_rng(seed).integers(-(2**63), 2**63, items, np.int64)


def index_of(found: Found, items: int) -> Index:
    for seed in itertools.count():
        weights = random_weights(items, seed)
        table = np.zeros(2 << len(found.counts).bit_length(), np.int32)
        index = Index(weights, found.sets.sums(weights), table)
        if _fill(index.keys, table):
            break
    return index


def condensed(found: Found, items: int, kind: str) -> Found:
    """The closed or the maximal among all frequent itemsets."""
    is_kept = np.ones(len(found.counts), bool)
    _strike(found.sets, found.counts, index_of(found, items), kind == "maximal", is_kept)
    return found.take(is_kept)


@inlined
def locate(key: int, keys: Pointer, table: Pointer, mask: int) -> int:
    """The place in the table that has a key, or else the empty one where it belongs."""
    place = key >> 20 & mask
    while table[place] and keys[table[place] - 1] != key:
        place = place + 1 & mask
    return place


@kernel
def _fill(keys: Words, table: Ints) -> bool:
    for position, key in enumerate(keys):
        place = locate(key, pointer(keys), pointer(table), len(table) - 1)
        if table[place]:
            return False
        table[place] = position + 1
    return True


@kernel
def _strike(sets: Lists, counts: Words, index: Index, always: bool, is_kept: Flags) -> None:
    (starts, items), (weights, keys, table) = sets, index
    for position, key in enumerate(keys):
        if starts[position + 1] - starts[position] > 1:
            for item in items[starts[position] : starts[position + 1]]:
                place = locate(key - weights[item], pointer(keys), pointer(table), len(table) - 1)
                if always or counts[table[place] - 1] == counts[position]:
                    is_kept[table[place] - 1] = False
