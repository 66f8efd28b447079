import numpy as np

_random = np.random.default_rng(0)
_waves = _random.normal(size=(3, 24))
_shops = [f"shop {number}" for number in range(9)]
_sales = np.array([100 + 8 * _waves[at % 3] + _random.normal(size=24) for at in range(9)])
SERIES = {
    "shop": np.repeat(_shops, 24),
    "kind": np.repeat(["kiosk", "mall", "web"] * 3, 24),
    "week": np.tile(np.arange(24), 9),
    "sold": _sales.ravel(),
}
_changed = 100 + _random.normal(size=(9, 24))
_changed[0] += np.arange(24) / 2
_changed[4, -1] = 20
CHANGED = SERIES | {"sold": _changed.ravel()}


def _by_shop(warehouse):
    return warehouse.cube().measures(sales="sum(sold)").by("shop", "week")


EXAMPLES = [
    {"method": "characterize", "rows": SERIES, "arguments": {"attributes": ["kind", "sold"]}},
    {"method": "discriminate", "rows": SERIES, "arguments": {"level": "kind", "target": "web"}},
    {"method": "explain_change", "rows": CHANGED, "query": _by_shop},
    {"method": "exceptions", "rows": CHANGED, "query": _by_shop},
    {"method": "trends", "rows": CHANGED, "query": _by_shop},
    {"method": "trajectories", "rows": SERIES, "query": _by_shop},
    {"method": "comovements", "rows": SERIES, "query": _by_shop},
]
