"""The page that a visitor will ask for next, by Markov chains of every order up to a limit."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice, pairwise
from typing import NamedTuple, TypeAlias

import pyarrow as pa

from olapkit.api import Query
from olapkit.errors import counted, suggest
from olapkit.mining.methods import bad_value, method, within
from olapkit.mining.results import Mined
from olapkit.mining.thresholds import Share, share
from olapkit.mining.web.requests import reads_log
from olapkit.mining.web.visiting import find_visits

Context: TypeAlias = tuple[str, ...]

MOST_ORDER = 8
_FEW = 5
_SCHEMA = pa.schema(
    {
        "after": pa.list_(pa.string()),
        "page": pa.string(),
        "count": pa.int64(),
        "probability": pa.float64(),
    }
)


class Guess(NamedTuple):
    after: Context
    page: str
    times: int
    probability: float


class Chain:
    """What followed each run of pages (Pitkow and Pirolli, 1999). The empty run has every move."""

    def __init__(self, moves: Counter[Context], order: int) -> None:
        followers: defaultdict[Context, Counter[str]] = defaultdict(Counter)
        for move, count in moves.items():
            for start in range(len(move)):
                followers[move[start:-1]][move[-1]] += count
        self.order = order
        self.guesses = {
            after: _ranked(after, pages)
            for after, pages in followers.items()
            if len(after) < 2 or pages.total() >= _FEW
        }

    def after(self, path: Context, top: int, order: int = MOST_ORDER) -> list[Guess]:
        """The guesses of the longest run that ends the path, then those of shorter ones."""
        found: dict[str, Guess] = {}
        for size in range(min(order, self.order, len(path)), -1, -1):
            guesses = self.guesses.get(path[len(path) - size :], ())
            fresh = (each for each in guesses if each.page not in found and each.page != path[-1])
            found |= {each.page: each for each in islice(fresh, top - len(found))}
        return list(found.values())


class NextPages(Mined):
    """`metrics` has the held-out scores, if there were moves to learn from and to test."""

    metrics: dict[str, float]


@method
@reads_log
def next_page(
    q: Query,
    *,
    after: Sequence[str] = (),
    order: int = 2,
    top: int = 3,
    test_share: Share = 0.25,
    timeout: float | str = "30min",
    site: Sequence[str] = (),
    complete: bool = True,
    keep_robots: bool = False,
    columns: Mapping[str, str] | None = None,
) -> NextPages:
    """Predict the next page of a visit, and test that on the latest visits.

    Each row has a `page`, and the `count` and `probability` of the moves to it among those that
    came `after` some pages. A run of several pages is used if it was continued five times, and
    shorter runs fill up its guesses. The rows come from all visits.

    Args:
        after: The pages of a visit so far. Without them, the guesses after each run are listed.
        order: The most pages to look back on.
        top: How many guesses to make.
        test_share: The share of the visits, the latest, that the test holds out.

    Examples:
        olapkit mine next-page access.log --after /shop/,/shop/coffee
    """
    within("order", order, 1, MOST_ORDER)
    within("top", top, 1, 10_000)
    held = share(test_share, "test_share")
    found = find_visits(q, columns, timeout, site, complete, keep_robots)
    names, starts = found.pages.to_pylist(), found.paths.starts.tolist()
    if after and found.size and (unknown := [page for page in after if page not in names]):
        raise bad_value("after", unknown[0], suggest(unknown[0], names[:10_000], "pages"))
    steps = tuple(map(names.__getitem__, found.paths.values.tolist()))
    paths = [steps[start:end] for start, end in pairwise(starts)]
    cut = found.size - int(held * found.size)
    early, late = Counter(_moves(paths[:cut], order)), Counter(_moves(paths[cut:], order))
    chain = Chain(early + late, order)
    if after:
        guesses = chain.after(tuple(after), top)
    else:
        guesses = [each for run, own in chain.guesses.items() if run for each in own[:top]]
        guesses.sort(key=lambda each: (-each.times, each.after, each.page))
    rows = [dict(zip(_SCHEMA.names, each, strict=True)) for each in guesses]
    metrics = _scores(Chain(early, order), late, top) if early and late else {}
    summary = f"{counted(early.total() + late.total(), 'move')} in {found.describe()}\n"
    summary += _verdict(metrics, top)
    result = NextPages(q, pa.Table.from_pylist(rows, _SCHEMA), summary, {"probability": ".1%"})
    result.metrics = metrics
    return result


def _moves(paths: Iterable[Context], order: int) -> Iterator[Context]:
    """Each step but a path's first, with up to `order` pages before it."""
    return (path[max(at - order, 0) : at + 1] for path in paths for at in range(1, len(path)))


def _ranked(after: Context, pages: Counter[str]) -> list[Guess]:
    total, ordered = pages.total(), sorted(pages.items(), key=lambda pair: (-pair[1], pair[0]))
    return [Guess(after, page, count, count / total) for page, count in ordered]


def _scores(chain: Chain, moves: Counter[Context], top: int) -> dict[str, float]:
    def hit_rate(guesses: int, order: int) -> float:
        return (
            sum(
                count
                for move, count in moves.items()
                if any(each.page == move[-1] for each in chain.after(move[:-1], guesses, order))
            )
            / moves.total()
        )

    return {
        "tested": moves.total(),
        "accuracy": hit_rate(1, chain.order),
        "hit_rate": hit_rate(top, chain.order),
        "popular_hit_rate": hit_rate(top, 0),
    }


def _verdict(metrics: Mapping[str, float], top: int) -> str:
    if not metrics:
        return "Untested: the earlier or the held-out visits have no moves."
    return (
        f"In {counted(int(metrics['tested']), 'held-out move')}, the first guess was right "
        f"{metrics['accuracy']:.1%} of the time, and one of {top} {metrics['hit_rate']:.1%}. "
        f"The most popular pages reach {metrics['popular_hit_rate']:.1%}."
    )
