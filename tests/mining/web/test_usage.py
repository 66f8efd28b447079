"""Each method against plain loops over simulated visitors, whose true paths are known."""

import random
from collections import Counter
from datetime import datetime, timedelta
from itertools import combinations, pairwise
from pathlib import Path

import pyarrow as pa
import pytest
from sklearn.metrics import adjusted_rand_score

import olapkit
from olapkit import OlapError, mining

START, SITE = datetime(2025, 1, 1), "https://www.shop.example"


def request(second, path, client="a", **fields):
    moment = START + timedelta(seconds=second)
    usual = {"agent": "Firefox", "username": None, "referrer": None, "method": "GET", "status": 200}
    return {"requested_at": moment, "client": client, "path": path} | usual | fields


def rows(result, *names):
    table = result.to_arrow()
    return [tuple(row.values()) for row in table.select(names or table.column_names).to_pylist()]


def simulate(generator, number):
    """The pages that a visitor sees, and the requests for those that Back does not show."""
    pages = [f"/{'xyz'[number % 3]}{at}" for at in range(7)]
    history, second, client = [generator.choice(pages)], 1000 * number, f"c{number % 11}"
    seen = history.copy()
    requests = [request(second, history[0], client, referrer="https://search.example/x1")]
    for step in range(1, generator.randint(2, 7)):
        page = generator.choice([each for each in pages if each not in history])
        while len(history) > 1 and generator.random() < 0.3:
            history.pop()
            seen.append(history[-1])
        referrer, moment = f"{SITE}{history[-1]}?from=1", second + 400 * step
        requests.append(request(moment, page, client, referrer=referrer))
        requests.append(request(moment, "/logo.PNG", client, referrer=SITE + page))
        history.append(page)
        seen.append(page)
    return seen, requests


GENERATOR = random.Random(5)
PATHS, REQUESTS = zip(*(simulate(GENERATOR, number) for number in range(200)), strict=True)


@pytest.fixture(scope="module")
def log(cube_from):
    return lambda *requests: cube_from(pa.Table.from_pylist(list(requests)))


@pytest.fixture(scope="module")
def q(log):
    requests = [each for own in REQUESTS for each in own]
    requests += [request(at, "/x1", "c1", agent="Googlebot/2.1") for at in range(9)]
    return log(*random.Random(1).sample(requests, len(requests)))


def test_completed_paths_are_what_the_visitors_saw(q):
    logged = [[each["path"] for each in own if "logo" not in each["path"]] for own in REQUESTS]
    assert logged != list(PATHS)
    assert rows(mining.visits(q), "visitor", "path", "views", "seconds") == [
        (at % 11 + 1, path, len(pages), 400 * (len(pages) - 1))
        for at, (path, pages) in enumerate(zip(PATHS, logged, strict=True))
    ]
    for options in ({"complete": False}, {"site": "other.example"}):
        assert mining.visits(q, **options).to_arrow()["path"].to_pylist() == logged
    steps = rows(mining.visits(q, show="steps", site=SITE), "page", "inferred")
    assert [page for page, _ in steps] == [page for path in PATHS for page in path]
    assert [page for page, is_added in steps if not is_added] == [p for own in logged for p in own]


def test_reloads_errors_and_other_tabs(log):
    q = log(
        request(0, "/tab", "b"),
        request(1, "/", referrer="https://search.example/"),
        request(2, "/", status=304),
        request(3, "/old", status=301),
        request(4, "/gone", status=404),
        request(5, "/b", referrer="/tab"),
        request(5, "/a", referrer="https://search.example/"),
    )
    found = mining.visits(q, site="shop.example")
    assert rows(found, "views", "path")[1] == (4, ["/", "/tab", "/b", "/a"])


@pytest.mark.parametrize(("timeout", "count"), [("30min", 2), (30, 2), ("29.9", 3), ("1h", 1)])
def test_a_pause_of_just_the_timeout_continues_a_visit(log, timeout, count):
    q = log(request(0, "/"), request(1800, "/a"), request(3601, "/b"))
    assert len(mining.visits(q, timeout=timeout)) == count


def test_users_are_told_by_login_and_else_by_device(log):
    q = log(
        request(0, "/1"),
        request(1, "/2", username="ann"),
        request(2, "/3", "phone", username="ann"),
        request(3, "/4", agent="Chrome"),
        request(4, "/5", "shared", username="bo"),
        request(5, "/6", "shared", username="cy"),
        request(6, "/7", "shared"),
    )
    paths = mining.visits(q).to_arrow()["path"].to_pylist()
    assert paths == [["/1", "/2", "/3"], ["/4"], ["/5"], ["/6"], ["/7"]]


def test_each_sign_of_a_robot_and_what_falls_just_short(log):
    q = log(
        request(0, "/", "named", agent="curl/8.1"),
        request(0, "/", "phone", agent="Mozilla/5.0 (Linux; Android 9; CUBOT X19) Chrome/90"),
        request(0, "/robots.txt", "polite"),
        request(9, "/", "polite"),
        request(9, "/", "polite", agent="Chrome"),
        *(request(at, "/", "heads", method="HEAD") for at in range(3)),
        *(request(at, "/", "few heads", method="HEAD") for at in range(2)),
        *(request(at * 0.9, f"/{at}", "fast") for at in range(61)),
        *(request(at, f"/{at}", "brisk") for at in range(61)),
        *(request(0, f"/{at}.jpg", "gallery") for at in range(99)),
    )
    assert rows(mining.robots(q), "client", "requests", "reason") == [
        ("fast", 61, "speed"),
        ("heads", 3, "only HEAD"),
        ("polite", 2, "robots.txt"),
        ("named", 1, "agent"),
    ]
    assert rows(mining.visits(q), "client") == [("phone",), ("brisk",), ("polite",)]
    assert len(mining.visits(q, keep_robots=True)) == 6


@pytest.mark.parametrize("skips", [0, 1])
def test_frequent_paths_are_those_of_brute_force(q, skips):
    counts = Counter()
    for path in PATHS:
        places = (c for size in (2, 3, 4) for c in combinations(range(len(path)), size))
        near = (c for c in places if all(b - a <= skips + 1 for a, b in pairwise(c)))
        counts.update({tuple(path[at] for at in each) for each in near})
    found = rows(mining.frequent_paths(q, min_support=3, max_size=4, skips=skips))
    assert {tuple(path): n for path, n, _ in found} == {p: n for p, n in counts.items() if n >= 3}


def test_pages_together_are_those_of_brute_force(q):
    counts = Counter(c for p in PATHS for n in (1, 2, 3) for c in combinations(sorted(set(p)), n))
    frequent = {pages: n for pages, n in counts.items() if n >= 10 and len(pages) > 1}
    options = {"min_support": "5%", "max_size": 3}
    assert {tuple(p): n for p, n, _ in rows(mining.pages_together(q, **options))} == frequent
    found = rows(mining.pages_together(q, show="rules", **options), "antecedent", "consequent")
    assert {(tuple(left), right) for left, (right,) in found} == {
        (left, page)
        for pages, n in frequent.items()
        for page in pages
        if 2 * n >= counts[left := tuple(each for each in pages if each != page)]
    }


def test_visit_clusters_are_the_parts_of_the_site(q):
    found = mining.cluster_visits(q, k=3, show="members").to_arrow()["cluster"]
    assert adjusted_rand_score([at % 3 for at in range(200)], found) == 1


def test_next_pages_and_their_held_out_score_are_those_of_plain_counts(q):
    def followers(paths, run):
        n = len(run)
        return Counter(
            p[at] for p in paths for at in range(max(n, 1), len(p)) if p[at - n : at] == run
        )

    def guesses(paths, run):
        counts = [followers(paths, run[at:]) for at in range(len(run) + 1)]
        counts = counts[len(run) == 2 and counts[0].total() < 5 :]
        ranked = [page for c in counts for page in sorted(c, key=lambda p: (-c[p], p))]
        return [page for page in dict.fromkeys(ranked) if page != run[-1]][:3]

    found = mining.next_page(q)
    for run, page, count, probability in rows(found):
        own = followers(PATHS, run)
        assert (count, probability) == (own[page], own[page] / own.total())
    moves = [(p[max(at - 2, 0) : at], p[at]) for p in PATHS[150:] for at in range(1, len(p))]
    tried = [(guesses(PATHS[:150], run), page) for run, page in moves]
    assert found.metrics["accuracy"] == sum(own[0] == page for own, page in tried) / len(moves)
    assert found.metrics["hit_rate"] == sum(page in own for own, page in tried) / len(moves)
    asked = mining.next_page(q, after=["/x3", "/x1", "/x2"]).to_arrow()["page"].to_pylist()
    assert asked == guesses(PATHS, ["/x1", "/x2"])


def test_a_table_with_other_names_is_a_log_too(cube_from):
    q = cube_from({"who": [1, 1], "at": [START] * 2, "url": ["/b", "/a"]})
    names = {"client": "who", "requested_at": "at", "path": "url"}
    assert rows(mining.visits(q, columns=names), "path") == [(["/b", "/a"],)]
    for query, columns in [(q, {}), (q, names | {"requested_at": "url"}), (q.by("who"), names)]:
        with pytest.raises(OlapError):
            mining.visits(query, columns=columns)


def test_pages_may_keep_their_queries(log):
    q = log(
        request(0, "/?p=1"),
        request(1, "/site.css?v=2", referrer=f"{SITE}/?p=1"),
        request(2, "/?p=a.png", referrer=f"{SITE}/?p=1"),
        request(3, "/?p=3", referrer=f"{SITE}/?p=1"),
        request(4, "/robots.txt?x", "b"),
        request(5, "/", "b"),
    )
    assert rows(mining.visits(q), "path") == [(["/?p=1", "/?p=a.png", "/?p=1", "/?p=3"],)]


def test_the_sample_has_its_planted_visits_and_robots():
    q = olapkit.build(Path(__file__).parents[3] / "schemas/clickstream.yaml").cube()
    assert (len(mining.visits(q)), len(mining.robots(q))) == (300, 2)


def test_the_real_logs_visits_are_those_of_sql(reference_data):
    source = str(reference_data / "apache_access.log.gz")
    warehouse = olapkit.build({"facts": {"hits": {"source": source, "on_error": "quarantine"}}})
    q = warehouse.cube().where("path like '%.html' and status = 200 and method = 'GET'")
    expected = warehouse.select(
        """SELECT client, requested_at FROM r QUALIFY coalesce(requested_at - lag(requested_at)
           OVER (PARTITION BY client, agent ORDER BY requested_at) > INTERVAL 30 MINUTE, true)""",
        r=q.drill_through(),
    )
    found = mining.visits(q, keep_robots=True)
    assert sorted(rows(found, "client", "started_at")) == sorted(rows(expected))
    assert "semicomplete.com" in mining.visits(warehouse.cube()).summary


def test_strangers_who_try_one_name_in_vain_stay_apart(log):
    q = log(
        request(0, "/1", "a"),
        request(1, "/admin", "a", username="admin", status=401),
        request(2, "/2", "b"),
        request(3, "/admin", "b", username="admin", status=401),
    )
    assert rows(mining.visits(q), "visitor", "path") == [(1, ["/1"]), (2, ["/2"])]


def test_virtual_hosts_have_pages_of_their_own(log):
    q = log(
        request(0, "/", server="a.example:80"),
        request(1, "/", server="b.example:443"),
        request(2, "/x", server="www.a.example:443", referrer="http://www.a.example/"),
        request(3, "/robots.txt", "polite", server="b.example:443"),
        request(4, "/", "polite", server="b.example:443"),
    )
    path = ["a.example/", "b.example/", "a.example/", "a.example/x"]
    assert rows(mining.visits(q), "path") == [(path,)]
    assert rows(mining.visits(q.where("server like '%a.example%'")), "path") == [(["/", "/x"],)]


def test_visits_go_by_the_instant_across_a_change_of_clocks_and_midnight(tmp_path):
    times = ["27/Oct/2024:02:50:00 +0200", "27/Oct/2024:02:05:00 +0100"]
    times += ["27/Oct/2024:02:55:00 +0200", "27/Oct/2024:23:55:00 +0000"]
    times += ["28/Oct/2024:00:05:00 +0000"]
    lines = (f'::1 - - [{time}] "GET /{at} HTTP/1.1" 200 -\n' for at, time in enumerate(times))
    (tmp_path / "access.log").write_text("".join(lines))
    found = mining.visits(olapkit.open(tmp_path / "access.log").cube())
    assert rows(found, "seconds", "path") == [(900, ["/0", "/2", "/1"]), (600, ["/3", "/4"])]


@pytest.mark.parametrize("agent", ["Firefox", None])
def test_a_slice_hides_no_reader_of_robots_txt(log, agent):
    q = log(
        request(0, "/robots.txt", "polite", agent=agent, status=404),
        request(1, "/robots.txt", "person", agent="Tool", status=404),
        request(2, "/about/robots.txt", "person", agent=agent, status=404),
        request(3, "/", "polite", agent=agent),
        request(4, "/", "person", agent=agent),
    ).where("status = 200")
    assert rows(mining.robots(q), "client", "reason") == [("polite", "robots.txt")]
    assert rows(mining.visits(q), "client") == [("person",)]
    kept = mining.visits(q, columns={"path": "page = concat(path, '?')"})
    assert rows(kept, "client") == [("person",)]


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("frequent_paths", "raise min_support, or lower max_size or skips."),
        ("pages_together", "raise min_support, or lower max_size."),
    ],
)
def test_too_many_patterns_are_refused_in_the_methods_own_terms(q, name, fix):
    with pytest.raises(OlapError, match="too-many-patterns") as caught:
        getattr(mining, name)(q, min_support=1, max_patterns=2)
    assert caught.value.fix == fix
