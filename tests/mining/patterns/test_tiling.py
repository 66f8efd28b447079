import random
from itertools import combinations, product

import pytest

from olapkit import mining

NAMES = {"basket": "basket", "item": "item"}


def covered(result, baskets):
    """Check each tile against the data, and return their cells."""
    cells = set()
    for row in result.to_arrow().to_pylist():
        holders = [at for at, basket in enumerate(baskets) if set(row["items"]) <= set(basket)]
        own = set(product(holders, row["items"]))
        assert (row["baskets"], row["area"], row["gain"]) == (holders, len(own), len(own - cells))
        cells |= own
    assert result.area == len(cells)
    return cells


def all_tiles(baskets, items):
    sets = (each for size in range(1, items + 1) for each in combinations(range(items), size))
    return [
        {(at, i) for at, basket in enumerate(baskets) if set(each) <= set(basket) for i in each}
        for each in sets
    ]


def random_baskets(seed, rows, items):
    rng = random.Random(seed)
    chance = rng.choice([0.3, 0.55, 0.8])
    return [[item for item in range(items) if rng.random() < chance] for _ in range(rows)]


@pytest.mark.parametrize("name", ["tiling_6x7", "tiling_7x6"])
def test_textbook(baskets_of, textbook, name):
    expected = textbook[name]["expected"]
    baskets = [
        [at for at, cell in enumerate(row) if cell] for row in textbook[name]["input"]["matrix"]
    ]
    q = baskets_of(baskets)
    assert (
        len(mining.itemsets(q, **NAMES, min_support=1, kind="closed")) == expected["maximal_tiles"]
    )
    for k, area in expected["maximum_k_tiling_area"].items():
        result = mining.tiling(q, **NAMES, k=int(k))
        assert (len(covered(result, baskets)), result.optimal) == (area, True)
    result = mining.tiling(q, **NAMES)
    assert (len(result), result.optimal) == (expected["minimum_tiling_size"], True)
    assert len(covered(result, baskets)) == expected["ones"]


@pytest.mark.parametrize("seed", range(6))
def test_small_tilings_are_optimal(baskets_of, seed):
    baskets = random_baskets(seed, 9, 5)
    q, tiles, ones = baskets_of(baskets), all_tiles(baskets, 5), sum(map(len, baskets))
    best = {
        k: max(len(set().union(*each)) for each in combinations(tiles, k)) for k in (1, 2, 3, 4)
    }
    for k, area in best.items():
        assert len(covered(mining.tiling(q, **NAMES, k=k), baskets)) == area
    assert len(mining.tiling(q, **NAMES)) == min((k for k in best if best[k] == ones), default=5)


@pytest.mark.parametrize("seed", range(4))
def test_each_greedy_tile_is_the_best_for_what_is_left(baskets_of, seed, monkeypatch):
    monkeypatch.setattr("olapkit.mining.patterns.tiling._SMALL_CELLS", 0)
    baskets = random_baskets(seed, 60, 10)
    tiles, cells = all_tiles(baskets, 10), set()
    for row in mining.tiling(baskets_of(baskets), **NAMES, k=7).to_arrow().to_pylist():
        assert row["gain"] == max(len(tile - cells) for tile in tiles)
        cells |= set(product(row["baskets"], row["items"]))


def test_a_search_that_is_cut_short_still_covers_and_says_so(baskets_of):
    baskets = random_baskets(0, 300, 30)
    q = baskets_of(baskets)
    result = mining.tiling(q, **NAMES, effort=0)
    assert len(covered(result, baskets)) == sum(map(len, baskets))
    assert len(result) <= 30
    assert not mining.tiling(q, **NAMES, k=1, effort=0).optimal


def test_the_largest_tile_of_mushroom_is_its_best_closed_set(baskets_of, fimi):
    fim = pytest.importorskip("fim")
    baskets = fimi("mushroom")
    result = mining.tiling(baskets_of(baskets), **NAMES, k=1)
    assert result.optimal
    assert result.area == max(len(items) * n for items, n in fim.fpgrowth(baskets, "c", -300))
