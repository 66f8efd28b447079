"""A query's rows as the requests of a log."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError, Place, suggest
from olapkit.kernels.native import Words
from olapkit.mining.arrays import Coded, encode
from olapkit.mining.methods import bad_value
from olapkit.mining.patterns.compiled import Flags, Ints
from olapkit.mining.reading import has_cells, level_of, read
from olapkit.mining.text.helps import explained

SECOND = 10**6
ROBOTS_TXT = r"^/robots\.txt([?#]|$)"

_NEEDED = ("requested_at", "client", "path")
_ROLES = (*_NEEDED, "agent", "username", "referrer", "method", "status")
_ASSETS = (
    r"(?i)^[^?#]*\.(css|m?js|map|json|xml|rss|atom|png|jpe?g|gif|ico|svg|webp|avif|bmp"
    r"|woff2?|ttf|otf|eot|swf|webmanifest)([?#]|$)|" + ROBOTS_TXT
)

reads_log = explained(
    columns="Other names for the log's columns, such as path=url. They are requested_at, client "
    "and path, and if it has them agent, username, referrer, method and status.",
    timeout="A longer pause between a user's pages ends a visit: minutes, or a span such as 2h.",
    site="The site's own hosts, whose referrers complete paths. By default the one that the "
    "referrers point to.",
    complete="Add the pages that the referrers show were seen, though they were not requested.",
    keep_robots="Count robots as users.",
    max_patterns="Refuse a search that finds more patterns than this.",
    min_support="A count of visits, or a share such as 0.01 or 1%.",
)


class Requests(NamedTuple):
    """In the order of their times, and within one time in that of the log.

    `times` are microseconds, `moments` the same as they were read, and `devices` number the pairs
    of a client and an agent.
    """

    times: Words
    moments: pa.ChunkedArray
    devices: Ints
    client: Coded
    path: Coded
    agent: Coded
    username: Coded
    referrer: Coded
    method: Coded
    status: Coded
    left_out: int

    @property
    def are_views(self) -> Flags:
        """Whether each is a page that was shown, and no image, script, redirect or error."""
        is_shown = matches(self.status, r"^(2\d\d|304)(\.0*)?$", missing=True)
        is_asked = matches(self.method, "(?i)^(GET|POST)$", missing=True)
        return is_shown & is_asked & ~matches(self.path, _ASSETS)


def read_requests(q: Query, columns: Mapping[str, str] | None) -> Requests:
    """Rows without a time, a client or a path are left out."""
    if has_cells(q):
        cause = "Visits are made of single requests, and a query with levels gives cells."
        raise OlapError("bad-query", cause, "leave out 'by', and slice or dice instead.")
    given = dict(columns or {})
    for role in given.keys() - _ROLES:
        raise bad_value("columns", role, suggest(role, _ROLES, "columns of a log"))
    names = {role: role for role in _ROLES if role not in given and level_of(q, role)} | given
    if lacking := [role for role in _NEEDED if role not in names]:
        cause = f"This cube has no column '{lacking[0]}', as an access log has."
        fix = f"say which one takes its place, as {lacking[0]}=NAME."
        raise OlapError("unknown-column", cause, fix, Place("columns"))
    table = read(q, names)
    kind = table["requested_at"].type
    if not pa.types.is_timestamp(kind) and table["requested_at"].null_count < len(table):
        cause = f"'{names['requested_at']}' does not hold timestamps."
        raise OlapError("not-a-time", cause, "name a column that does.", Place("columns"))
    known = np.flatnonzero(np.all([table[role].is_valid() for role in _NEEDED], axis=0))
    moments = table["requested_at"].take(known).cast(pa.timestamp("us", getattr(kind, "tz", None)))
    times = moments.cast(pa.int64()).to_numpy()
    order = np.argsort(times, kind="stable")

    def coded(role: str) -> Coded:
        codes, members = encode(table[role] if role in names else pa.nulls(len(table), pa.string()))
        return Coded(codes[known[order]], members.cast(pa.string()))

    fields = {role: coded(role) for role in _ROLES[1:]}
    client, agent = fields["client"], fields["agent"]
    pairs = client.codes.astype(np.int64) * (len(agent.members) + 1) + agent.codes
    devices, left_out = encode(pa.array(pairs)).codes, len(table) - len(known)
    return Requests(times[order], moments.take(order), devices, left_out=left_out, **fields)


def matches(column: Coded, pattern: str, missing: bool = False) -> Flags:
    """Whether each row's value has a pattern. Each distinct value is tried once."""
    found = pc.match_substring_regex(column.members, pattern).to_numpy(zero_copy_only=False)
    return np.append(found, missing)[column.codes]
