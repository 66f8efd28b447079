"""Write the synthetic access log: two weeks of the shops' web site, in the combined format.

    python sample_data/clickstream/generate.py [FILE]

No real visitor is in it, and its addresses are those reserved for documentation. The seed is fixed.
"""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

SEED, VISITS, SITE = 7, 300, "https://shop.example"
START, SECONDS = datetime(2025, 12, 1, tzinfo=UTC), 14 * 86_400
# The pages that each page links to, with how often each is chosen. None ends the visit.
LINKS = {
    "/": {"/shop/": 5, "/recipes/": 4, "/help/": 2, None: 1},
    "/shop/": {"/shop/coffee": 6, "/shop/tea": 2, "/shop/cheese": 2},
    "/shop/coffee": {"/shop/filters": 6, "/cart": 2, None: 2},
    "/shop/filters": {"/cart": 7, None: 3},
    "/shop/tea": {"/cart": 4, None: 6},
    "/shop/cheese": {"/cart": 4, None: 6},
    "/cart": {"/checkout": 7, None: 3},
    "/checkout": {None: 1},
    "/recipes/": {"/recipes/pasta": 5, "/recipes/soup": 3, "/recipes/grill": 2},
    "/recipes/pasta": {"/recipes/pesto": 6, None: 4},
    "/recipes/pesto": {None: 1},
    "/recipes/soup": {None: 1},
    "/recipes/grill": {None: 1},
    "/help/": {"/help/delivery": 6, "/help/returns": 4},
    "/help/delivery": {"/help/contact": 3, None: 7},
    "/help/returns": {"/help/contact": 6, None: 4},
    "/help/contact": {None: 1},
}
BROWSERS = (
    "Mozilla/5.0 (Windows NT 10.0) Chrome/140.0 Safari/537.36",
    "Mozilla/5.0 (X11; Linux x86_64) Firefox/143.0",
    "Mozilla/5.0 (iPhone) Version/18.0 Mobile Safari/604.1",
)
ENTRIES = ("/", "/", "/", "/recipes/", "/shop/")
ORIGINS = ("-", "-", "https://search.example/", "https://news.example/food")


def make_visit(random, moment):
    """Yield (time, path, status, referrer). A page that the Back button shows is not requested."""
    page, referrer, history = random.choice(ENTRIES), random.choice(ORIGINS), []
    yield moment, page, 200, referrer
    yield moment, "/static/site.css", 200, SITE + page
    if random.random() < 0.1:
        yield moment, "/favicon.ico", 404, SITE + page
    while True:
        if history and random.random() < 0.2:
            page = history.pop()
        (chosen,) = random.choices(list(LINKS[page]), LINKS[page].values())
        if chosen is None:
            return
        moment += timedelta(seconds=random.randint(5, 120))
        yield moment, chosen, 200, SITE + page
        history.append(page)
        page = chosen


def make_lines():
    random, requests = Random(SEED), []
    users = [(f"192.0.2.{random.randint(1, 120)}", random.choice(BROWSERS)) for _ in range(160)]
    for number in range(VISITS):
        user = random.choice(users)
        moment = START + timedelta(seconds=number * SECONDS // VISITS + random.randrange(600))
        requests += [(*request, *user) for request in make_visit(random, moment)]
    robots = (
        ("198.51.100.1", "ExampleBot/1.0 (+https://search.example/bot)", list(LINKS)),
        ("198.51.100.2", BROWSERS[0], ["/robots.txt", *LINKS]),
    )
    for day in (2, 9):
        for client, agent, paths in robots:
            for step, path in enumerate(paths):
                moment = START + timedelta(days=day, seconds=10 * step)
                requests.append((moment, path, 200, "-", client, agent))
    return [
        f'{client} - - [{moment:%d/%b/%Y:%H:%M:%S %z}] "GET {path} HTTP/1.1" {status} '
        f'{400 * len(path)} "{referrer}" "{agent}"\n'
        for moment, path, status, referrer, client, agent in sorted(requests, key=lambda r: r[0])
    ]


if __name__ == "__main__":
    file = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(__file__).with_name("access.log")
    lines = make_lines()
    file.write_text("".join(lines), encoding="utf-8", newline="")
    print(f"{file.name}: {len(lines):,} lines")
