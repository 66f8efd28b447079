"""Makes odd text: from a small grammar, and by spoiling good examples as hands and tools do."""

import re

import yaml

ODD_VALUES = [
    None, True, False, 0, -1, 1, 2, 1.5, 10**30, float("nan"), float("inf"), "", " ", "x", "1", "-",
    "0%", "200%", "a.b.c", ".", "..", "*", "'", '"', "\\", "\0", "\n", "é", "\U0001f600", "a" * 300,
    "2025-02-30", "${NOTHING}", "count(*)", "select 1", "{{ x }}", [], [[]], [None], ["x", "x"],
    [1, 2], {}, {"x": None}, {1: 2}, {"x": {"y": []}},
]  # fmt: skip
ODD_WORDS = [
    *"()[]{},.:;*'\"=-+/%?$#@&|<>!\\\n\t\0", "::", "--", "/*", "null", "true", "0", "-1", "1e400",
    "9" * 41, "''", "é", "\ud800", "all", "distinct", "as", "not", "in", "over ()", "filter",
    "(select 1)", "interval", "case", "x -> x", "$1", "{{", "}}", "&a", "*a",
]  # fmt: skip

LEVELS = [
    "date.year", "date.month", "date.day", "date.week", "date.weekday", "store.city", "store.state",
    "product.family", "channel", "price", "quantity", "sold_on", "customer.age_band",
]  # fmt: skip
MEASURES = ["revenue", "margin", "customers", "count", "returns.refunds", "stock.on_hand"]
MEASURES += ["budget.target"]
CONSTANTS = ["0", "1", "-3", "2.5", "null", "'a'", "'2025-03-01'", "true", "[1]", "1e300", "9" * 18]
UNITS = ["year", "month", "week", "day", "date", "store", "2", "0", "-1", "99999999"]
GRAMMAR = {
    "level": LEVELS,
    "constant": CONSTANTS,
    "unit": UNITS,
    "sign": ["+", "-", "*", "/", "//", "%", "||", "=", "<", "and", "or", "is distinct from"],
    "type": ["int", "double", "text", "date", "decimal(4,1)", "boolean", "hugeint", "int[]"],
    "aggregate": [
        "sum", "avg", "min", "count", "median", "stddev", "mode", "list", "approx_count_distinct",
    ],
    "step": [
        "ytd", "previous", "growth", "rolling", "running", "cumulative", "closing", "latest",
        "share", "rank",
    ],
    "value": [
        *["<level>"] * 6, "<constant>", "<value> <sign> <value>", "(<value>)::<type>", "-<value>",
        "coalesce(<value>, <value>)", "case when <test> then <value> end",
    ],
    "test": [
        "<value> < <value>", "<level> = <constant>", "<level> in (<constant>, <constant>)",
        "<value> is null", "not (<test>)", "<test> or <test>", "in_last(<level>, <unit>)",
        "so_far(<level>)", "date.year = 2025", "<level> between <constant> and <constant>",
    ],
    "measure": [
        *MEASURES, "<aggregate>(<value>)", "<aggregate>(distinct <value>)", "<step>(<measure>)",
        "<step>(<measure>)", "<step>(<measure>, <unit>)", "<measure> <sign> <measure>",
        "(<measure>) filter (where <test>)", "<aggregate>(per(<measure>, <level>))",
        "percentile(<value>, <constant>)", "<constant>", "(<measure>)::<type>",
    ],
    "select": [
        "select <level>, <measure> from sales where <test> group by all",
        "select <value> as k, <measure> as m from sales group by 1 having <measure> > 0 order by m",
        "select <level>, <level>, <measure> from sales group by cube (1, 2) limit <constant>",
        "select distinct <value> from sales",
        "select <level>, sum(<measure>) over (order by 1) from sales group by all",
        "select * from sales where <level> in (<select>) limit 3",
        "with a as (<select>) select * from a, store limit 5",
        "(<select>) union all (<select>)",
        "describe sales",
    ],
}  # fmt: skip


def generated(seeded, symbol, depth=0):
    """A random sentence of the grammar. Deep down, the first choices are taken, which end soon."""
    choices = GRAMMAR[symbol]
    form = seeded.choice(choices if depth < 3 or symbol in ("level", "constant") else choices[:2])
    return re.sub(r"<(\w+)>", lambda found: generated(seeded, found[1], depth + 1), form)


def mangled(seeded, text):
    """Text with a few words dropped, repeated, swapped, replaced or cut off."""
    words = re.findall(r"\w+|\s+|.", text, re.DOTALL)
    for _ in range(seeded.choice([1, 1, 2, 4])):
        at, other = seeded.randrange(len(words)), seeded.choice(words)
        changes = [[], [other], [words[at]] * 2, [seeded.choice(ODD_WORDS)], [words[at].upper()]]
        changes += [[words[at], " ", seeded.choice(ODD_WORDS), " "]]
        words[at : at + 1] = seeded.choice(changes) or [""]
    if seeded.random() < 0.03:
        at = seeded.randrange(len(words))
        words[at:] = seeded.choice([[], ["("] * 3000 + words[at:], words[at:] * 40])
    return "".join(words)


def mangled_yaml(seeded, text):
    """YAML that is spoilt as text, or is sound but has an odd or misplaced key or value."""
    if seeded.random() < 0.3:
        return mangled(seeded, text)
    document = yaml.safe_load(text)
    places = list(_places(document))
    (owner, key), (other, other_key) = seeded.choice(places), seeded.choice(places)
    value = yaml.safe_load(yaml.safe_dump(other[other_key]))
    match seeded.randrange(6):
        case 0:
            del owner[key]
        case 1:
            owner[key] = value
        case 2 if isinstance(owner, dict):
            owner[other_key] = value
        case 3 if isinstance(owner, dict):
            owner[seeded.choice(ODD_VALUES[:30])] = owner.pop(key)
        case 4 if isinstance(owner[key], str):
            owner[key] = mangled(seeded, owner[key])
        case _:
            owner[key] = seeded.choice(ODD_VALUES)
    return yaml.safe_dump(document, sort_keys=False)


def _places(node):
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from _places(node[key])
