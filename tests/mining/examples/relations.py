EXAMPLES = [
    {
        "method": "foil",
        "rows": {"who": list("abcd"), "likes": list("bcda"), "hat": ["red", "red", "blue", "blue"]},
        "arguments": {
            "head": "who",
            "positive": "who in ('a', 'd')",
            "relations": ["data(who, likes)", "data(who, #hat)"],
        },
    }
]
