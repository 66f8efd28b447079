"""Path completion (Cooley, Mobasher and Srivastava, 1999).

A browser shows some pages from its cache, above all after Back, so the log lacks them. The next
request's referrer tells where the visitor had got to.
"""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from olapkit.mining.arrays import MISSING, Coded, Flags, Ints, encode
from olapkit.mining.compiled import compiled
from olapkit.mining.web.requests import Requests, host_of, matches

INFERRED = -1

_URL = (
    r"(?i)^(?:(?:\w+:)?//(?:www\.)?(?P<host>\[[^/]*\]|[^/:?#]+)(?::\d+)?)?"
    r"(?P<path>/[^?#]*)?(?P<query>\?[^#]*)?(?:#|$)"
)


def referring_pages(requests: Requests, site: Sequence[str]) -> tuple[Ints, list[str]]:
    """The code of the site's page that each request came from, or `MISSING`; and the site's hosts.

    A referrer without a host is the site's own. One that is no page of the log is not used.
    """
    parts = pc.extract_regex(requests.referrer.members, _URL)
    host, path, query = (pc.struct_field(parts, name) for name in ("host", "path", "query"))
    host, path = pc.utf8_lower(host), pc.if_else(pc.equal(path, ""), "/", path)
    if requests.hosts:
        path = pc.binary_join_element_wise(host, path, "")
    spellings = pc.binary_join_element_wise(path, query, ""), path  # pages may keep their queries
    found = pc.coalesce(*(pc.index_in(each, requests.path.members) for each in spellings))
    places = found.fill_null(MISSING).to_numpy()
    pages = np.append(places, MISSING).astype(np.int32)[requests.referrer.codes]
    codes, members = encode(host)
    hosts = Coded(np.append(codes, MISSING).astype(np.int32)[requests.referrer.codes], members)
    own = [host_of(each) for each in site] or requests.hosts or _likeliest(requests, pages, hosts)
    is_own = matches(hosts, f"^({'|'.join(map(re.escape, own))}|)$")
    is_page = np.isin(pages, requests.path.codes[requests.are_views])
    return np.where(is_own & is_page, pages, MISSING).astype(np.int32), own


def _likeliest(requests: Requests, pages: Ints, hosts: Coded) -> list[str]:
    """The host whose referrers most often name a page that the same device had requested."""
    devices = requests.devices.astype(np.int64) * (len(requests.path.members) + 1)
    asked = pa.array(devices + requests.path.codes)
    firsts = pc.index_in(pa.array(devices + pages), asked).fill_null(len(asked)).to_numpy()
    was_seen = (firsts < np.arange(len(asked))) & (pages != requests.path.codes)
    is_named = matches(hosts, ".")
    hits = np.bincount(hosts.codes[is_named & was_seen], minlength=len(hosts.members))
    hits[4 * hits < np.bincount(hosts.codes[is_named], minlength=len(hits))] = 0
    return [hosts.members[hits.argmax()].as_py()] if hits.any() else []


@compiled
def walk(begins: Flags, pages: Ints, referrers: Ints, width: int) -> tuple[Ints, Ints]:
    """Each step's page, and the view that it is, or `INFERRED`. A reload is no step.

    `history` is the stack that Back unwinds, and `held` counts each page in it. A referrer that is
    not in it was shown from the cache or in another tab, and is one step.
    """
    steps, views = np.empty(4 * len(pages), np.int32), np.full(4 * len(pages), INFERRED, np.int32)
    history, held = np.empty(2 * len(pages), np.int32), np.zeros(width, np.int32)
    size = depth = 0
    for view in range(len(pages)):
        page, referrer = pages[view], referrers[view]
        if begins[view]:
            held[history[:depth]] = 0
            depth = 0
        elif page == history[depth - 1]:
            continue
        elif referrer >= 0 and referrer != page:
            if not held[referrer]:
                steps[size] = history[depth] = referrer
                held[referrer] += 1
                size, depth = size + 1, depth + 1
            while history[depth - 1] != referrer:
                depth -= 1
                held[history[depth]] -= 1
                steps[size] = history[depth - 1]
                size += 1
        steps[size], views[size], history[depth] = page, view, page
        held[page] += 1
        size, depth = size + 1, depth + 1
    return steps[:size], views[:size]
