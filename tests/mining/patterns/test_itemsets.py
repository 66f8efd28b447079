import random
import time
from collections import Counter
from itertools import combinations

import pytest

from olapkit import OlapError, mining

NAMES = {"basket": "basket", "item": "item"}
VARIANTS = ("hashing", "reduction", "partitioning", "sampling", "dynamic")
ALGORITHMS = [
    *({"algorithm": name} for name in ("eclat", "fp-growth", "apriori")),
    *({"variant": name} for name in VARIANTS),
]
CASES = ("fpgrowth_fcamp", "fpgrowth_sausage", "fpgrowth_kemoy", "apriori_bread", "apriori_abc")


def counts(result):
    table = result.to_arrow().to_pydict()
    assert table["count"] == sorted(table["count"], reverse=True)
    found = dict(zip(map(tuple, table["items"]), table["count"], strict=True))
    assert len(found) == len(result)
    return found


def brute_force(baskets, least):
    subsets = (
        subset
        for basket in baskets
        for size in range(1, len(set(basket)) + 1)
        for subset in combinations(sorted(set(basket)), size)
    )
    frequent = {items: n for items, n in Counter(subsets).items() if n >= least}
    above = {a: [n for b, n in frequent.items() if set(a) < set(b)] for a in frequent}
    return {
        "all": frequent,
        "closed": {items: n for items, n in frequent.items() if n not in above[items]},
        "maximal": {items: n for items, n in frequent.items() if not above[items]},
    }


@pytest.mark.parametrize("seed", range(8))
def test_every_algorithm_agrees_with_brute_force(baskets_of, seed):
    rng = random.Random(seed)
    chances = [rng.choice([0.05, 0.3, 0.6, 0.9, 1]) for _ in range(7)]
    size = (1, 7, 64, 65, 128, 200, 400, 900)[seed]
    baskets = [[i for i, p in enumerate(chances) if rng.random() < p] for _ in range(size)]
    baskets = [
        each + [9] * (2 in each) + [8] * (1 in each and 3 in each) + each[:1] for each in baskets
    ]
    q = baskets_of(baskets)
    for least, longest in (
        (1, None),
        (max(size // 6, 2), None),
        (max(size // 20, 1), 1 + seed % 4),
    ):
        for kind, expected in brute_force(baskets, least).items():
            expected = {k: n for k, n in expected.items() if len(k) <= (longest or 99)}
            for choice in ALGORITHMS if kind == "all" else ALGORITHMS[:3]:
                settings = {"min_support": least, "kind": kind, "max_size": longest, **choice}
                assert counts(mining.itemsets(q, **NAMES, **settings)) == expected, settings


@pytest.mark.parametrize("name", CASES)
def test_textbook(baskets_of, textbook, name):
    case = textbook[name]
    q, expected = baskets_of(case["input"]["transactions"]), case["expected"]
    settings = NAMES | {"min_support": case["parameters"]["min_count"]}
    for choice in ALGORITHMS:
        found = counts(mining.itemsets(q, **settings, **choice))
        assert found == {tuple(each["items"]): each["count"] for each in expected["itemsets"]}
    for kind in ("closed", "maximal"):
        assert set(counts(mining.itemsets(q, **settings, kind=kind))) == set(
            map(tuple, expected[kind])
        )
    if order := case["parameters"].get("item_order"):
        tree = mining.itemsets(q, **settings, item_order=order).tree
        assert tree.to_arrow().to_pylist() and sorted(
            tree.to_arrow().to_pylist(), key=str
        ) == sorted(expected["fp_tree_nodes"], key=str)
        for item, base in expected["conditional_pattern_bases"].items():
            assert sorted(tree.pattern_base(item)) == sorted(
                (b["prefix"], b["count"]) for b in base
            )


@pytest.mark.parametrize(
    ("name", "least"), [("chess", 2600), ("mushroom", 2400), ("retail", 600), ("T10I4D100K", 1500)]
)
def test_agreement_with_pyfim(baskets_of, fimi, name, least):
    fim = pytest.importorskip("fim")
    baskets = fimi(name)
    q, everywhere = baskets_of(baskets), set.intersection(*map(set, baskets))
    for kind, target, choices in (
        ("all", "s", ALGORITHMS),
        ("closed", "c", [{}]),
        ("maximal", "m", [{}]),
    ):
        support = least if kind == "all" else least * 3 // 4
        expected = {tuple(sorted(s)): n for s, n in fim.fpgrowth(baskets, target, -support)}
        if everywhere and kind != "maximal":  # pyfim leaves this set out
            expected[tuple(everywhere)] = len(baskets)
        for choice in choices:
            result = mining.itemsets(q, **NAMES, min_support=support, kind=kind, **choice)
            assert counts(result) == expected, (kind, choice)


def test_sparse_baskets_at_a_very_low_support(baskets_of, fimi):
    fim = pytest.importorskip("fim")
    baskets = fimi("retail")[:6000]
    q = baskets_of(baskets)
    for kind, target, least in (("all", "s", 5), ("closed", "c", 2), ("maximal", "m", 2)):
        expected = {tuple(sorted(s)): n for s, n in fim.fpgrowth(baskets, target, -least)}
        assert counts(mining.itemsets(q, **NAMES, min_support=least, kind=kind)) == expected


def test_a_search_that_outgrows_its_buffers_goes_on(baskets_of, fimi, monkeypatch):
    q = baskets_of(fimi("chess"))
    for kind in ("all", "closed"):
        expected = mining.itemsets(q, **NAMES, min_support=2600, kind=kind).to_arrow()
        with monkeypatch.context() as patch:
            patch.setattr("olapkit.mining.patterns.eclat._ROOM", 32)
            assert mining.itemsets(q, **NAMES, min_support=2600, kind=kind).to_arrow() == expected


def test_variants_spare_apriori_work(baskets_of, fimi):
    q = baskets_of(fimi("retail")[:20_000])
    scans = {
        name: mining.itemsets(q, **NAMES, min_support=200, algorithm="apriori", variant=name).scans
        for name in (None, *VARIANTS)
    }
    plain = scans[None]
    assert scans["hashing"][1].candidates < plain[1].candidates / 10
    assert scans["reduction"][-1].baskets < plain[-1].baskets / 2
    assert [each.purpose for each in scans["partitioning"][1:]] == ["a part"] * 4 + ["verifying"]
    assert [each.purpose for each in scans["sampling"][1:3]] == ["the sample", "verifying"]
    assert sum(each.baskets for each in scans["dynamic"]) < sum(each.baskets for each in plain)


def test_the_tree_is_drawn(baskets_of):
    result = mining.itemsets(
        baskets_of(["ab", "ab", "ac", "c"]), **NAMES, min_support=2, show_tree=True
    )
    assert str(result).startswith("root\n├─ a: 3\n│  ├─ b: 2\n│  └─ c: 1\n└─ c: 1\n")


@pytest.mark.parametrize(
    ("support", "least"),
    [
        (0.07, 7),
        ("7%", 7),
        ("7", 7),
        (7, 7),
        (0.071, 8),
        (1, 1),
        (1.0, 100),
        ("1/4", 25),
        (1e-9, 1),
    ],
)
def test_a_support_is_inclusive_and_exact(baskets_of, support, least):
    q = baskets_of([list(range(at + 1, 101)) for at in range(100)])
    assert (
        min(counts(mining.itemsets(q, **NAMES, min_support=support, max_size=1)).values()) == least
    )


@pytest.mark.parametrize("support", [0, 0.0, -1, 1.5, "150%", "many", "", True, float("nan"), None])
def test_a_bad_support_is_refused(baskets_of, support):
    with pytest.raises(OlapError, match="min_support"):
        mining.itemsets(baskets_of(["ab"]), **NAMES, min_support=support)


@pytest.mark.parametrize("algorithm", ["eclat", "fp-growth"])
def test_an_explosion_is_refused_quickly(baskets_of, algorithm):
    q = baskets_of([list(range(200)), list(range(100))])
    assert len(mining.itemsets(q, **NAMES, min_support=1, kind="closed")) == 2
    assert (
        len(mining.itemsets(q, **NAMES, min_support=1, max_size=2, algorithm=algorithm)) == 20_100
    )
    start = time.monotonic()
    with pytest.raises(OlapError, match=r"too-many-patterns(.|\n)*closed"):
        mining.itemsets(q, **NAMES, min_support=1, algorithm=algorithm)
    assert time.monotonic() - start < 10


def test_the_limit_is_exact(baskets_of):
    q = baskets_of([[i for i in range(8) if i != left_out] for left_out in range(8)])
    assert len(mining.itemsets(q, **NAMES, min_support=1, kind="closed", max_patterns=254)) == 254
    with pytest.raises(OlapError, match="too-many-patterns"):
        mining.itemsets(q, **NAMES, min_support=1, kind="closed", max_patterns=253)


def test_apriori_refuses_the_textbook_s_candidate_pairs(baskets_of, textbook):
    case = textbook["apriori_candidate_pairs"]
    q = baskets_of([[item] for item in range(case["input"]["frequent_items"])])
    with pytest.raises(OlapError, match=f"{case['expected']['candidate_pairs']:,} pairs"):
        mining.itemsets(q, **NAMES, min_support=1, algorithm="apriori")


def test_missing_baskets_and_items(cube_from):
    q = cube_from(
        {
            "day": [1, 1, 1, 2, None],
            "till": ["x", "x", "y", "x", "x"],
            "item": ["a", "b", "a", None, "a"],
        }
    )
    result = mining.itemsets(q, basket=["day", "till"], item="item", min_support=1)
    assert counts(result) == {("a",): 2, ("b",): 1, ("a", "b"): 1}
    assert result.to_arrow()["support"][0].as_py() == 2 / 3
    assert "3 baskets (1 row without one left out)" in str(result)


def test_members_with_one_label_are_two_items(galaxy):
    sales = galaxy.cube("sales")
    found = counts(mining.itemsets(sales, basket="ticket", item="store.city", min_support=1))
    cities = sales.measures("tickets").by("store.city").to_arrow().to_pylist()
    assert sorted(found.values()) == sorted(row["tickets"] for row in cities)
    assert ("Portland (ME, East)",) in found


def test_cells_are_read_when_the_query_has_levels(galaxy):
    cells = galaxy.cube("sales").by("date.month", "product.family").having("revenue > 20000")
    expected = Counter((row["product.family"],) for row in cells.to_arrow().to_pylist())
    result = mining.itemsets(cells, basket="month", item="family", min_support=1, max_size=1)
    assert counts(result) == expected != {}
    with pytest.raises(OlapError, match="would change its top list"):
        mining.itemsets(cells.top(1), basket="month", item="store.region")
