"""Random, stratified and cluster samples."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from olapkit.api import Query
from olapkit.layout.tables import ROW
from olapkit.mining.arrays import Codes, group
from olapkit.mining.methods import bad_value, method, within
from olapkit.mining.reading import has_cells, read, source
from olapkit.mining.results import Mined
from olapkit.mining.rows import choose_columns
from olapkit.mining.thresholds import Support, least_count

MOST_DRAWS = 100_000_000


@method
def sample(
    q: Query,
    size: Support,
    *,
    strata: Sequence[str] = (),
    equal: bool = False,
    clusters: str | None = None,
    replacement: bool = False,
    columns: Sequence[str] = (),
    seed: int = 0,
) -> Mined:
    """Draw a random, stratified or cluster sample. Its rows keep their order.

    Args:
        size: A count, or a share such as 0.1 or 10%. Without replacement, at most all.
        strata: Sample each combination of these levels in proportion, and at least once if the
            size allows. The unknown member is a stratum too.
        equal: Draw equally from each stratum, as far as it has rows.
        clusters: Draw members of this level, each with all its rows. The size then counts members.
        replacement: Let a row be drawn more than once.
        columns: Levels and columns to add to the query's own.
        seed: The same seed draws the same rows.

    Examples:
        olapkit mine sample retail.duckdb sales --size 1% --strata store.region
    """
    within("seed", seed, 0)
    if clusters and (strata or replacement):
        raise bad_value("clusters", clusters, "leave out 'strata' and 'replacement' beside it.")
    grouped = [clusters] if clusters else list(strata)
    sources, names, _ = choose_columns(q, [*grouped, *columns])
    keys = list(dict.fromkeys(names[each] for each in grouped))
    rows = read(q, sources if has_cells(q) else {ROW: ROW} | {key: sources[key] for key in keys})
    groups, firsts = group(rows, keys)
    random, total = np.random.default_rng(seed), len(firsts) if clusters else rows.num_rows
    wanted = least_count(size, total, "size")
    wanted = wanted if replacement and total else min(wanted, total)
    within("size", wanted, 0, MOST_DRAWS)
    if clusters:
        chosen = np.flatnonzero(np.isin(groups, random.choice(total, wanted, replace=False)))
    else:
        sizes = np.bincount(groups, minlength=1)
        quotas = _quotas(sizes, wanted, equal, replacement)
        members = np.split(np.argsort(groups, kind="stable"), sizes.cumsum()[:-1])
        pairs = zip(members, quotas, strict=True)
        chosen = np.sort(np.concatenate([random.choice(m, n, replacement) for m, n in pairs]))
    summary = f"{len(chosen):,} of {rows.num_rows:,} rows"
    if grouped:
        summary += (
            f", in {wanted:,} of {total:,} clusters"
            if clusters
            else f", from {len(firsts):,} strata"
        )
    if has_cells(q):
        return Mined(q, rows.take(chosen), summary + ".")
    drawn = q.warehouse.select(
        f"SELECT facts.* EXCLUDE ({ROW}) FROM facts JOIN drawn USING ({ROW}) ORDER BY {ROW}",
        facts=source(q, {ROW: ROW} | sources, ordered=False),
        drawn=pa.table({ROW: rows[ROW].take(chosen)}),
    )
    return Mined(q, drawn.to_arrow(), summary + ".")


def _quotas(sizes: Codes, wanted: int, equal: bool, replacement: bool) -> Codes:
    """Whole shares of `wanted`, by largest remainder."""
    quotas = np.zeros(len(sizes), np.int64)
    room = np.full(len(sizes), wanted) if replacement else sizes
    while left := wanted - quotas.sum():
        weights = (quotas < room) * (1 if equal else sizes)
        whole, remainders = np.divmod(left * weights, weights.sum())
        whole[np.argsort(-remainders, kind="stable")[: left - whole.sum()]] += 1
        quotas = np.minimum(quotas + whole, room)
    if wanted >= len(sizes):
        for empty in np.flatnonzero(quotas == 0):
            quotas[quotas.argmax()] -= 1
            quotas[empty] = 1
    return quotas
