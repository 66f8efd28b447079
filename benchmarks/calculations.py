"""Calculations on TPC-H SF1, against hand-written SQL with window functions on plain tables.

python -m benchmarks.calculations [QUERIES]
"""

import logging
import random
import sys

import olapkit
from benchmarks.harness import summary, timed
from benchmarks.stars import Question, require_equal, tpch_star

# Each finishes `cells`, which has the columns `member`, perhaps `month`, and `value`.
KINDS = {
    "year over year": (
        lambda q, m, level: q.measures(m, before=f"previous({m}, year)").by(level, "date.month"),
        """SELECT member, month, now.value, before.value FROM cells now FULL JOIN (
               SELECT member, (month[:4]::INT + 1) || month[5:] AS month, value FROM cells
           ) before USING (member, month)
           WHERE month <= '1998-08' ORDER BY 1, 2""",
    ),
    "year to date": (
        lambda q, m, level: q.measures(to_date=f"ytd({m})").by(level, "date.month"),
        """SELECT member, month, sum(value) OVER (PARTITION BY member, month[:4] ORDER BY month)
           FROM (SELECT DISTINCT member FROM cells)
           CROSS JOIN (SELECT DISTINCT month FROM dates WHERE month <= '1998-08')
           LEFT JOIN cells USING (member, month) QUALIFY count(value) OVER (
               PARTITION BY member, month[:4] ORDER BY month) > 0 ORDER BY 1, 2""",
    ),
    "share": (
        lambda q, m, level: q.measures(m, part=f"share({m})").by(level),
        "SELECT member, value, value / sum(value) OVER () FROM cells ORDER BY 1",
    ),
    "top 3": (
        lambda q, m, level: q.measures(m).by(level).top(3),
        "SELECT member, value FROM cells ORDER BY value DESC, member LIMIT 3",
    ),
}


def _run(plain, sql):
    return plain.sql(sql).to_arrow_table()


def _ask(cube, calculate, dice, measure, level):
    return calculate(cube.dice(dice), measure, level).to_arrow()


def main(count: int = 25) -> None:
    logging.disable()  # the facts end inside a month, which each comparison notes
    star, seeded = tpch_star(1), random.Random()
    plain = star.prepare()
    members = star.members(plain)
    levels = [each for each in members if "date" not in each and len(star.levels[each]) == 1]
    cube = olapkit.open(star.warehouse, log_usage=False).cube()
    for kind, (calculate, finish) in KINDS.items():
        by_month, rival, ours, seen = "month" in finish, [], [], set()
        while len(seen) < 10 + count:  # the first ten warm the process up
            measure, (level, other) = (
                seeded.choice(["revenue", "quantity", "lines"]),
                seeded.sample(levels, 2),
            )
            dice = {other: [seeded.choice(members[other])]} if seeded.random() < 0.6 else {}
            if (question := repr((measure, level, dice))) in seen:
                continue
            seen.add(question)
            cells = star.sql(Question([measure], [level, *["date.month"] * by_month], dice))
            names = "member, month, value" if by_month else "member, value"
            # Where a cell has no facts, a count is 0.
            select = (
                finish.replace(
                    "now.value, before.value", "coalesce(now.value, 0), coalesce(before.value, 0)"
                )
                if measure == "lines"
                else finish
            )
            cells = cells.removesuffix(" ORDER BY ALL")
            theirs, expected = timed(_run, plain, f"WITH cells({names}) AS ({cells}) {select}")
            mine, answer = timed(_ask, cube, calculate, dice, measure, level)
            require_equal(answer, expected, (kind, question))
            if len(seen) > 10:
                rival.append(theirs)
                ours.append(mine)
        print(summary(kind, rival, ours))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
