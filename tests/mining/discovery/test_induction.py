from collections import Counter

import pytest

from olapkit import OlapError, mining

PLACES = [
    ("CA", "BC", "Victoria"),
    ("CA", "BC", "Nelson"),
    ("CA", "ON", "Ottawa"),
    ("IN", "KA", "Mysore"),
]
STUDENTS = [
    (f"n{n}", "graduate" if n % 3 == 0 else "bachelor", *PLACES[n % 7 % 4], 18 + n % 20)
    for n in range(90)
]


@pytest.fixture(scope="module")
def students(cube_from):
    names = ("name", "status", "country", "state", "city", "age")
    rows = dict(zip(names, map(list, zip(*STUDENTS, strict=True)), strict=True))
    return cube_from(rows, hierarchies={"place": ["country", "state", "city"]})


def test_attributes_climb_become_ranges_or_are_removed(students):
    found = mining.characterize(students, ["name", "city", "age"], threshold=3)
    expected = Counter((state, age // 10) for _, _, _, state, _, age in STUDENTS)
    decades = {"18 to 19": 1, "20 to 29": 2, "30 to 37": 3}
    rows = found.to_arrow().to_pylist()
    assert {(r["data.state"], decades[r["data.age"]]): r["count"] for r in rows} == expected
    assert [r["t_weight"] for r in rows] == sorted(
        (n / 90 for n in expected.values()), reverse=True
    )
    assert "Removed: data.name." in found.summary


def test_the_relation_is_generalized_until_it_is_short_enough(students):
    found = mining.characterize(students, ["city"], tuples=2)
    assert found.to_arrow()["data.country"].to_pylist() == ["CA", "IN"]


def test_weights_are_shares_of_the_class_and_of_the_tuple(students):
    found = mining.discriminate(students, "status", ["city"], target="graduate", threshold=2)
    counts = Counter((status == "graduate", country) for _, status, country, *_ in STUDENTS)
    assert len(found) == 4
    for row in found.to_arrow().to_pylist():
        is_target, country = row["class"] == "graduate", row["data.country"]
        own = counts[is_target, country]
        assert row["t_weight"] == pytest.approx(own / (30 if is_target else 60))
        assert row["d_weight"] == pytest.approx(own / (own + counts[not is_target, country]))
    with pytest.raises(OlapError, match="write 'graduate'"):
        mining.discriminate(students, "status", target="graduat")


def test_a_distinct_count_is_weighed_against_its_own_total(galaxy):
    customers = galaxy.cube("sales").measures("customers")
    total = customers.to_arrow()["customers"][0].as_py()
    rows = mining.characterize(customers, ["channel"]).to_arrow().to_pylist()
    assert [row["t_weight"] for row in rows] == [row["customers"] / total for row in rows]
    assert sum(row["t_weight"] for row in rows) > 1
