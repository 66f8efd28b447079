"""`olapkit query` as a whole process, against a script that runs the plain SQL.

python -m benchmarks.startup [RUNS]
"""

import random
import subprocess
import sys

from benchmarks.harness import compile_as_installed, summary, timed
from benchmarks.stars import tpch_star

SCRIPT = """
import sys, duckdb, pyarrow
print(duckdb.connect(sys.argv[1], read_only=True).sql(sys.argv[2]).to_arrow_table().to_pylist())
"""


def main(runs: int = 20) -> None:
    compile_as_installed()
    star, seeded = tpch_star(1), random.Random()
    with star.prepare() as plain:
        members = star.members(plain)
    rival, ours = [], []
    for _ in range(runs):
        question = star.question(members, seeded)
        script = [sys.executable, "-c", SCRIPT, star.plain, star.sql(question)]
        command = ["olapkit", "query", star.warehouse]
        command += [f"--measure={name}" for name in question.measures]
        command += [f"--by={level}" for level in question.by]
        command += [
            f"--dice={level}={','.join(map(str, kept))}" for level, kept in question.dice.items()
        ]
        for times, words in ((rival, script), (ours, command)):
            times.append(timed(subprocess.run, words, check=True, capture_output=True)[0])
    print(summary("olapkit query, whole process", rival, ours))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
