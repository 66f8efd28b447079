"""Within, intersects and near for shapes, across the date line and around the poles."""

import json

import numpy as np
import pyarrow.csv
import pytest
import shapely
from click.testing import CliRunner
from sklearn.metrics.pairwise import haversine_distances

from olapkit import OlapError, mining
from olapkit.cli import main


def ring(points):
    points = points.split(", ")
    return f"({', '.join([*points, points[0]])})"


def polygon(*rings):
    return f"POLYGON({', '.join(map(ring, rings))})"


PACIFIC = polygon("170 -25, -170 -25, -170 -10, 170 -10")
ARCTIC = polygon("0 70, 120 70, -120 70")
IN_PACIFIC = "abs(lon) >= 170 AND lat BETWEEN -25 AND -10"
ZONES = [
    (PACIFIC, IN_PACIFIC),
    (polygon("170 -25, 170 -10, 190 -10, 190 -25"), IN_PACIFIC),
    (
        polygon("170 -25, 180 -25, -180 -25, -170 -25, -170 -10, -180 -10, 180 -10, 170 -10"),
        IN_PACIFIC,
    ),
    (
        f"MULTIPOLYGON(({ring('170 -25, 180 -25, 180 -10, 170 -10')}), "
        f"({ring('-180 -25, -170 -25, -170 -10, -180 -10')}))",
        IN_PACIFIC,
    ),
    (
        polygon("170 -25, -170 -25, -170 -10, 170 -10", "-179 -18, -179 -16, 178 -16, 178 -18"),
        f"{IN_PACIFIC} AND NOT (lat > -18 AND lat < -16 AND (lon > 178 OR lon < -179))",
    ),
    (ARCTIC, "lat >= 70"),
    (polygon("-180 70, -90 70, 0 70, 90 70, 180 70"), "lat >= 70"),
    (polygon("10 -60, -110 -60, 130 -60"), "lat <= -60"),
    (polygon("-180 -90, 180 -90, 180 -60, -180 -60"), "lat <= -60"),
    (polygon("-180 -60, 0 -60, 180 -60, 180 -90, -180 -90"), "lat <= -60"),
    (polygon("-180 -5, 180 -5, 180 5, -180 5"), "abs(lat) <= 5"),
    (polygon("0 60, 120 60, -120 60", "5 70, 100 70, -100 70"), "lat BETWEEN 60 AND 70"),
    (polygon("150 60, -150 60, 0 90"), "lat >= 60 AND abs(lon) >= 150"),
    (polygon("0 90, 150 60, -150 60"), "lat >= 60 AND abs(lon) >= 150"),
    (polygon("-10 40, 10 40, 10 50, -10 50"), "abs(lon) <= 10 AND lat BETWEEN 40 AND 50"),
    (polygon("350 40, 10 40, 10 50, 350 50"), "abs(lon) <= 10 AND lat BETWEEN 40 AND 50"),
]


@pytest.fixture(scope="module")
def relate(cube_from):
    def pairs(shapes, others, **options):
        rows, layer = (cube_from({"shape": s, "n": range(len(s))}) for s in (shapes, others))
        found = mining.spatial_relations(rows, layer=layer, name="n", layer_name="n", **options)
        return {(each["place"], each["other"]): each for each in found.to_arrow().to_pylist()}

    return pairs


def test_airports_within_zones_are_those_of_a_filter(reference_data, cube_from):
    airports = cube_from(pyarrow.csv.read_csv(reference_data / "airports.csv.gz"))
    zones = cube_from({"wkt": [shape for shape, _ in ZONES], "n": range(len(ZONES))})
    found = mining.spatial_relations(airports, layer=zones, name="icao", layer_name="n").to_pandas()
    assert set(found["relation"]) == {"within"}
    for at, (shape, test) in enumerate(ZONES):
        expected = airports.where(test).drill_through(icao="icao").to_arrow()["icao"].to_pylist()
        assert expected and sorted(found["place"][found["other"] == at]) == sorted(expected), shape


def test_awkward_pairs(relate):
    edge = polygon("170 0, 180 0, 180 9, 170 9")
    cases = [
        (polygon("175 -20, -175 -20, -175 -15, 175 -15"), PACIFIC, "within"),
        (polygon("175 -20, -165 -20, -165 -15, 175 -15"), PACIFIC, "intersects"),
        (polygon("-5 -20, 5 -20, 5 -15, -5 -15"), PACIFIC, None),
        ("LINESTRING(160 -20, -160 -20)", PACIFIC, "intersects"),
        ("LINESTRING(-175 -20, 175.1 -11)", PACIFIC, "within"),
        ("POINT(170 -20)", PACIFIC, "within"),
        ("POINT(-180 5)", edge, "within"),
        (polygon("-180 0, -170 0, -170 9, -180 9"), edge, "intersects"),
        (polygon("175 1, 180 1, 180 2"), edge, "within"),
        (polygon("33.3 80, 170.1 85, -100.7 80"), ARCTIC, "within"),
        (ARCTIC, polygon("33.3 80, 170.1 85, -100.7 80"), "intersects"),
        (polygon("0 -70, 120 -70, -120 -70"), ARCTIC, None),
        ("POINT(12 90)", ARCTIC, "within"),
        ("POINT(-100 90)", polygon("0 80, 20 80, 10 90"), "within"),
        (polygon("100 80, 120 80, 110 90"), polygon("0 80, 20 80, 10 90"), "intersects"),
        ("POINT(0.5 1)", polygon("0 0, 2 2, 2 0, 0 2"), "within"),
        (json.dumps({"type": "Point", "coordinates": [-179, -20]}), PACIFIC, "within"),
        ("POINT EMPTY", PACIFIC, None),
    ]
    shapes, others, expected = map(list, zip(*cases, strict=True))
    found = relate(shapes, others)
    assert [found.get((at, at), {}).get("relation") for at in range(len(cases))] == expected


@pytest.mark.parametrize("side", [1, -1], ids=["north", "south"])
def test_a_winding_coast_around_a_pole_equals_its_view_from_above(relate, side):
    def from_above(xy):
        turn = np.radians(xy[:, 0])
        return (90 - side * xy[:, 1:]) * np.c_[np.cos(turn), np.sin(turn)]

    coast = [(0, 70), (100, 62), (200, 60), (210, 66), (120, 68), (130, 75), (260, 80), (360, 70)]
    coast = np.array(coast) * (1, side)
    dense = shapely.get_coordinates(shapely.segmentize(shapely.LineString(coast), 0.05))
    points = np.random.default_rng(0).uniform((-180, 58), (180, 90), (600, 2)) * (1, side)
    inside = shapely.contains_xy(shapely.Polygon(from_above(dense)), *from_above(points).T)
    corners = np.c_[(coast[:-1, 0] + 180) % 360 - 180, coast[:-1, 1]]
    rings = [np.roll(corners, at, axis=0)[::way] for at in range(7) for way in (1, -1)]
    found = relate(
        *(list(shapely.to_wkt(s)) for s in (shapely.points(points), shapely.polygons(rings)))
    )
    assert set(found) == {(at, to) for at in np.flatnonzero(inside) for to in range(14)}


def blobs(random, count, largest):
    centres = shapely.points(random.uniform(-8, 8, (count, 2)) + np.array([0, 70]))
    drawn = shapely.buffer(centres, random.uniform(0.3, largest, count), quad_segs=2)
    return [each.exterior if at % 4 == 0 else each for at, each in enumerate(drawn)]


def turned(shapes):
    """The same shapes half a turn away, on the date line."""
    moved = shapely.transform(shapes, lambda xy: np.c_[xy[:, 0] % 360 - 180, xy[:, 1]])
    return list(shapely.to_wkb(moved))


def test_relations_on_the_date_line_are_those_of_the_plane_and_of_dense_points(relate):
    random = np.random.default_rng(0)
    shapes, others = blobs(random, 16, 1), blobs(random, 8, 5)
    found = relate(turned(shapes), turned(others), radius=300)
    assert {each["relation"] for each in found.values()} == {"near", "within", "intersects"}
    for at, to in np.ndindex(len(shapes), len(others)):
        pair, ours = (shapes[at], others[to]), found.get((at, to))
        if shapely.intersects(*pair):
            assert ours["relation"] == ("within" if shapely.covered_by(*pair) else "intersects")
            continue
        dense = (shapely.get_coordinates(shapely.segmentize(each, 0.03)) for each in pair)
        km = haversine_distances(*(np.radians(xy[:, ::-1]) for xy in dense)).min() * 6371.0088
        assert (ours["km"] == pytest.approx(km, abs=0.2)) if ours else km > 300


def test_distance_and_direction_are_from_the_nearest_point(relate):
    points = ["POINT(-179.93 -9)", "POINT(-169 -20)", "POINT(33.33 69)"]
    found = relate(points, [PACIFIC, ARCTIC], radius=200)
    degree = 111.19508
    assert {key: (each["direction"], each["km"]) for key, each in found.items()} == {
        (0, 0): ("north", pytest.approx(degree, abs=0.003)),
        (1, 0): ("east", pytest.approx(degree * np.cos(np.radians(20)), abs=0.003)),
        (2, 1): ("south", pytest.approx(degree, abs=0.003)),
    }


def test_rules_with_a_layer_from_a_file(tmp_path):
    rows = [f"-20,{lon},wet" for lon in (171, 180, -179, -171)] + ["-20,0,wet", "80,0,dry"]
    (tmp_path / "a.csv").write_text("\n".join(["lat,lon,air", *rows]))
    (tmp_path / "b.csv").write_text(f'type,area\nsea,"{PACIFIC}"\nice,"{ARCTIC}"\n')
    options = "--kind type --layer-at area --item air --min-support 2 --format json"
    command = ["mine", "spatial-rules", f"{tmp_path}/a.csv", "--layer-file", f"{tmp_path}/b.csv"]
    done = CliRunner().invoke(main, [*command, *options.split(), "--consequent", "within"])
    (rule,) = json.loads(done.stdout)
    assert (rule["antecedent"], rule["consequent"]) == (["air=wet"], ["within(sea)"])
    assert (rule["count"], rule["confidence"]) == (4, 0.8)


@pytest.mark.parametrize("text", ["POLYGON((0 0, 1 1", "POINT(10 170)", "{}", "Paris"])
def test_a_bad_shape_is_quoted(relate, text):
    with pytest.raises(OlapError) as caught:
        relate([text], [PACIFIC])
    assert caught.value.code == "bad-shape" and text in caught.value.cause


def test_facts_that_repeat_one_shape_are_refused_before_all_pairs_are_listed(cube_from):
    q = cube_from({"shape": [f"POLYGON({ring('0 0, 1 0, 1 1')})"] * 6000})
    with pytest.raises(OlapError, match="meets some 6,000 others"):
        mining.spatial_relations(q)
