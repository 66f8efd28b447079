"""A query's rows as the requests of a log."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.api import Query
from olapkit.errors import OlapError, Place, suggest
from olapkit.kernels.native import Words
from olapkit.mining.arrays import MISSING, Coded, Flags, Ints, encode
from olapkit.mining.methods import bad_value, explained
from olapkit.mining.reading import has_cells, level_of, read
from olapkit.planning.request import Named

SECOND = 10**6

_ROBOTS_TXT = r"^[^/]*/robots\.txt([?#]|$)"
_NEEDED = ("requested_at", "client", "path")
_ROLES = (*_NEEDED, "agent", "username", "referrer", "method", "status")
_ASSETS = (
    r"(?i)^[^?#]*\.(css|m?js|map|json|xml|rss|atom|png|jpe?g|gif|ico|svg|webp|avif|bmp"
    r"|woff2?|ttf|otf|eot|swf|webmanifest)([?#]|$)|" + _ROBOTS_TXT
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
    of a client and an agent. If the log has several `hosts`, each `path` begins with its own.
    `read_robots_txt` marks that request or, if the slice hides it, the device's others.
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
    read_robots_txt: Flags
    hosts: list[str]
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
    if not given and level_of(q, "server"):
        names["server"] = "server"
    table, hosts = _with_hosts(read(q, names))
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
    polite = matches(fields["path"], _ROBOTS_TXT) | np.isin(pairs, _polite(q, names, client, agent))
    return Requests(
        times[order],
        moments.take(order),
        devices,
        read_robots_txt=polite,
        hosts=hosts,
        left_out=left_out,
        **fields,
    )


def _polite(q: Query, names: Mapping[str, str], client: Coded, agent: Coded) -> list[int]:
    """The pairs that read robots.txt anywhere in the cube, so that a slice hides no robot."""
    whole = q.warehouse.cube(q.request.cube)
    if whole.request == q.request or not len(client.codes):
        return []
    readers = whole.where(f"CAST(({Named.parse(names['path']).sql}) AS TEXT) LIKE '%/robots.txt%'")
    table = read(
        readers,
        {role: names[role] for role in ("client", "agent", "path") if role in names},
        ordered=False,
    )
    table = table.filter(pc.match_substring_regex(table["path"].cast(pa.string()), _ROBOTS_TXT))
    agents = table["agent"] if "agent" in names else pa.nulls(len(table))
    clients, codes = (
        pc.index_in(values.cast(pa.string()), own.members)
        for values, own in ((table["client"], client), (agents, agent))
    )
    codes = pc.if_else(agents.is_null(), MISSING, codes)
    pairs = pc.add(pc.multiply(clients.cast(pa.int64()), len(agent.members) + 1), codes)
    return list(pc.unique(pairs.drop_null()).to_pylist())


def host_of(text: str) -> str:
    """A host or an address without its scheme, `www.`, port and path."""
    return re.sub(r"^(\w+://)?(www\.)?|(:\d*)?(/.*)?$", "", text.strip().lower())


def _with_hosts(table: pa.Table) -> tuple[pa.Table, list[str]]:
    """Virtual hosts share a log, and the home page of one is not that of another."""
    if "server" not in table.column_names:
        return table, []
    codes, servers = encode(table["server"])
    hosts = [host_of(str(each)) for each in servers.to_pylist()]
    if len(set(hosts)) < 2:
        return table, []
    prefixes = Coded(codes, pa.array(hosts)).decode(codes).fill_null("")
    pages = pc.binary_join_element_wise(prefixes, table["path"].cast(pa.string()), "")
    return table.drop_columns("path").append_column("path", pages), sorted(set(hosts))


def matches(column: Coded, pattern: str, missing: bool = False) -> Flags:
    """Whether each row's value has a pattern. Each distinct value is tried once."""
    found = pc.match_substring_regex(column.members, pattern).to_numpy(zero_copy_only=False)
    return np.append(found, missing)[column.codes]
