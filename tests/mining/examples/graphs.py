LINKS = {
    "a": list("aabbccddeefgga"),
    "b": list("bccdadeffggehh"),
    "rating": [1, 2, 1, -1, 3, -2, 1, 1, 4, -1, 2, 1, -3, None],
    "day": list(range(14)),
}
ENDS = {"source": "a", "target": "b"}
MOLECULES = {
    "graph": [number for number in range(8) for _ in range(2)],
    "source": [0, 1] * 8,
    "target": [1, 2] * 8,
    "source_label": ["C", "C"] * 8,
    "target_label": ["C", "O", "C", "N"] * 4,
    "graph_label": ["acid", "acid", "base", "base"] * 3 + ["acid", "acid", None, None],
}

EXAMPLES = [
    *(
        {"method": method, "rows": LINKS, "arguments": ENDS | more}
        for method, more in (
            ("balance", {"sign": "rating"}),
            ("status", {"sign": "rating"}),
            ("triangles", {"sign": "rating"}),
            ("predict_signs", {"sign": "rating", "folds": 2}),
            ("predict_signs", {"sign": "rating", "show": "predictions"}),
            ("pagerank", {"weight": "day"}),
            ("communities", {}),
            ("predict_links", {"time": "day"}),
        )
    ),
    {"method": "subgraphs", "rows": MOLECULES},
    *(
        {"method": "classify_graphs", "rows": MOLECULES, "arguments": {"folds": 2, "show": show}}
        for show in ("metrics", "patterns", "predictions")
    ),
]
