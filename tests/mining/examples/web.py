from datetime import datetime, timedelta

PATHS = ["/", "/shop", "/cart", "/", "/help", "/contact"] * 4
ROWS = {
    "client": [f"192.0.2.{at // 3}" for at in range(24)],
    "requested_at": [datetime(2025, 1, 1) + timedelta(minutes=at) for at in range(24)],
    "path": PATHS,
    "referrer": [None if path == "/" else "https://shop.example/" for path in PATHS],
    "agent": ["Browser"] * 21 + ["Googlebot/2.1"] * 3,
    "username": ["ann"] + [None] * 23,
    "method": ["GET"] * 24,
    "status": [200] * 24,
}

EXAMPLES = [
    {"method": name, "arguments": arguments, "rows": ROWS}
    for name, arguments in [
        ("robots", {}),
        ("visits", {}),
        ("visits", {"show": "steps"}),
        ("frequent_paths", {}),
        ("pages_together", {}),
        ("pages_together", {"show": "rules"}),
        ("cluster_visits", {"k": 2}),
        ("next_page", {}),
    ]
]
