import math
import random
from collections import Counter
from datetime import datetime, timedelta
from itertools import combinations

import numpy as np
import pytest

from olapkit import OlapError, mining

NAMES = {"sequence": "who", "time": "at", "item": "what"}


def counts(result):
    rows = result.to_arrow().to_pylist()
    found = {tuple(map(tuple, row["pattern"])): row["count"] for row in rows}
    assert len(found) == len(rows)
    return found


def occurring(events, low, high, room, after=None):
    """Every pattern of up to `room` items in a sequence."""
    for time, items in events.items():
        if after is None or (time > after and low <= time - after <= high):
            for size in range(1, room + 1):
                for first in combinations(sorted(items), size):
                    yield (first,)
                    yield from (
                        (first, *rest) for rest in occurring(events, low, high, room - size, time)
                    )


def columns(rows):
    return dict(zip(NAMES.values(), map(list, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize(("low", "high"), [(0, None), (0, 1), (2, None), (2, 3), (0, 0)])
def test_patterns_agree_with_brute_force(cube_from, low, high):
    rng = random.Random(low)
    rows = [(rng.randrange(25), rng.randrange(9), rng.choice("aabbcde")) for _ in range(220)]
    sequences = {}
    for who, at, what in rows:
        sequences.setdefault(who, {}).setdefault(at, set()).add(what)
    limit = 99 if high is None else high
    expected = Counter(
        p for each in sequences.values() for p in set(occurring(each, low, limit, 4))
    )
    result = mining.sequences(
        cube_from(columns(rows)), **NAMES, min_support=2, min_gap=low, max_gap=high, max_size=4
    )
    assert counts(result) == {pattern: n for pattern, n in expected.items() if n >= 2}


def test_the_example_of_the_prefixspan_paper(cube_from):
    sequences = ["a abc ac d cf", "ad c bc ae", "ef ab df c b", "e g af c b c"]
    rows = [
        (who, at, what)
        for who, text in enumerate(sequences)
        for at, items in enumerate(text.split())
        for what in items
    ]
    found = counts(mining.sequences(cube_from(columns(rows)), **NAMES, min_support=2))
    assert len(found) == 53
    assert found[("a", "b"), ("d",), ("c",)] == 2


@pytest.mark.parametrize(
    ("times", "gap"),
    [
        ([datetime(2025, 1, 1), datetime(2025, 1, 1, 8)], 1 / 3),
        ([datetime(2025, 1, 1), datetime(2025, 1, 1, 1)], 1 / 24),
        ([datetime(2025, 1, 1), datetime(2025, 1, 1, 1, 6)], "1.1h"),
        ([0.0, 4e-7], 4e-7),
    ],
)
def test_a_gap_of_exactly_a_fraction_is_within_both_bounds(cube_from, times, gap):
    q = cube_from({"who": [1, 1], "at": times, "what": ["a", "b"]})
    assert counts(mining.sequences(q, **NAMES, min_gap=gap, max_gap=gap))[("a",), ("b",)] == 1


def test_gaps_between_timestamps(cube_from):
    noon = datetime(2025, 1, 1, 12)
    rows = [
        (who, noon + timedelta(minutes=m), what)
        for who, gap in enumerate((30, 31, 1440))
        for m, what in ((0, "a"), (gap, "b"))
    ]
    q = cube_from(columns(rows))
    for gap, expected in (("30min", 1), ("1h", 2), (1, 3), ("0.5", 2)):
        assert counts(mining.sequences(q, **NAMES, max_gap=gap))[("a",), ("b",)] == expected
    with pytest.raises(OlapError, match="max_gap"):
        mining.sequences(q, **NAMES, max_gap="soon")
    with pytest.raises(OlapError, match="not-a-time"):
        mining.sequences(q, **NAMES | {"time": "what"})


def test_periods_keep_the_calendar_s_order_and_gaps(galaxy):
    q = galaxy.cube("sales").dice({"date.month": ["2025-01", "2025-04"]})
    for time in ("date.month", "date.month_name"):
        names = {"sequence": "store.region", "time": time, "item": "date.quarter", "min_size": 2}
        assert counts(mining.sequences(q, **names, max_gap=3)).keys() == {
            (("2025-Q1",), ("2025-Q2",))
        }
        assert not len(mining.sequences(q, **names, max_gap=2))


def test_too_many_patterns_are_refused(cube_from):
    q = cube_from(columns([(1, at, at) for at in range(60)]))
    with pytest.raises(OlapError, match="too-many-patterns"):
        mining.sequences(q, **NAMES)
    assert len(mining.sequences(q, **NAMES, max_size=3, max_patterns=36_050)) == 60 + 1770 + 34_220
    with pytest.raises(OlapError, match="too-many-patterns"):
        mining.sequences(q, **NAMES, max_size=3, max_patterns=36_049)


@pytest.mark.parametrize(("symbols", "window"), [(3, 1), (4, 5), (7, 3)])
def test_sax_agrees_with_its_definition(cube_from, symbols, window):
    values = np.random.default_rng(symbols).normal(size=(2, 60)).cumsum(axis=1)
    q = cube_from({"at": [*range(60)] * 2, "who": ["x"] * 60 + ["y"] * 60, "v": values.ravel()})
    words = mining.sax(q, time="at", value="v", series="who", symbols=symbols, window=window).words
    scaled = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    means = scaled.reshape(2, -1, window).mean(axis=2)
    expected = [
        ["abcdefg"[int(symbols * (1 + math.erf(z / 2**0.5)) / 2)] for z in row] for row in means
    ]
    assert words == {"v[x]": "".join(expected[0]), "v[y]": "".join(expected[1])}


def test_a_flat_series_and_a_gap(cube_from, galaxy):
    flat = cube_from({"at": [1, 2, 3], "v": [0.1] * 3})
    assert mining.sax(flat, time="at", value="v").words == {"v": "bbb"}
    q = galaxy.cube("sales").by("date.month").dice({"date.month": ["2023-01", "2023-04"]})
    assert mining.sax(q, time="date.month", value="revenue").words["revenue"] in ("a..c", "c..a")


def test_a_planted_lag_is_found(cube_from):
    ads = np.random.default_rng(0).choice([0.0, 5, 10], 202)
    q = cube_from({"at": range(200), "ads": ads[2:], "sales": ads[:-2] * 3})
    result = mining.lag_rules(q, time="at", value=["ads", "sales"], max_size=2, min_confidence=0.9)
    rows = result.to_arrow().to_pylist()
    assert sorted((*row["antecedent"], *row["consequent"], row["confidence"]) for row in rows) == [
        (f"ads={letter} at t-2", f"sales={letter} at t", 1) for letter in "abc"
    ]
    assert sum(row["count"] for row in rows) == 200 - 3
