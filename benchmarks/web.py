"""Loading and mining a real access log, and one of ten times its lines.

OLAPKIT_REFERENCE_DATA=FOLDER python -m benchmarks.web

The larger log has ten copies of each line, from ten clients. The load's rival is apachelogs, which
only parses the lines.
"""

import gzip
import os
import tempfile
from pathlib import Path

from apachelogs import COMBINED, LogParser

import olapkit
from benchmarks.harness import timed
from olapkit import mining

METHODS = ("robots", "visits", "frequent_paths", "pages_together", "cluster_visits", "next_page")


def measure(lines: list[str], path: Path, has_rival: bool) -> None:
    path.write_bytes(gzip.compress("".join(lines).encode(), 1))
    schema = {"facts": {"hits": {"source": str(path), "on_error": "quarantine"}}}
    olapkit.build(schema).close()
    seconds, warehouse = timed(olapkit.build, schema, path.with_suffix(".duckdb"))
    line = f"{len(lines):,} lines, build: {seconds:.2f} s"
    if has_rival:
        entries = LogParser(COMBINED).parse_lines(lines, ignore_invalid=True)
        line += f"; apachelogs {timed(list, entries)[0]:.2f} s"
    print(line)
    with warehouse:
        for name in METHODS:
            getattr(mining, name)(warehouse.cube().where("client like '%1'"))
            seconds, _ = timed(getattr(mining, name), warehouse.cube())
            print(f"{len(lines):,} lines, {name}: {seconds:.2f} s")


def main() -> None:
    with gzip.open(
        Path(os.environ["OLAPKIT_REFERENCE_DATA"], "apache_access.log.gz"), "rt"
    ) as file:
        lines = list(file)
    with tempfile.TemporaryDirectory() as folder:
        measure(lines, Path(folder, "real.log.gz"), True)
        copies = [f"{copy}.{line}" for line in lines for copy in range(10)]
        measure(copies, Path(folder, "large.log.gz"), False)


if __name__ == "__main__":
    main()
