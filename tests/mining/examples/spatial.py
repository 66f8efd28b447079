ROWS = {
    "lat": [-17 + at % 5 * 0.1 + 40 * (at % 2) for at in range(30)],
    "lon": [(179.7 + at % 7 * 0.1 + 180) % 360 - 180 for at in range(30)],
    "height": [at % 3 + 100.0 * (at % 2) + 500 * (at == 4) for at in range(30)],
    "kind": ["reef", "port"] * 15,
}
SHAPES = {
    "shape": ["POLYGON((170 0, -170 0, -170 9, 170 9, 170 0))", "POINT(180 5)", "POINT(-179 10)"],
    "kind": ["sea", "buoy", "buoy"],
}

EXAMPLES = [
    {"method": "spatial_clusters", "arguments": {"radius": "50km"}, "rows": ROWS},
    {"method": "spatial_relations", "arguments": {"radius": 20}, "rows": ROWS},
    {"method": "spatial_relations", "arguments": {"radius": 200}, "rows": SHAPES},
    {
        "method": "spatial_rules",
        "arguments": {"kind": "kind", "item": "high = height > 50", "radius": 50},
        "rows": ROWS,
    },
    {"method": "neighbourhoods", "arguments": {"features": "height", "k": 3}, "rows": ROWS},
    {"method": "moran", "arguments": {"value": "height", "local": True}, "rows": ROWS},
    {"method": "spatial_outliers", "arguments": {"value": "height"}, "rows": ROWS},
]
