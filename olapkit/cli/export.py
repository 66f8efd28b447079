from pathlib import Path
from typing import Any

import click

from olapkit.cli import options


@click.command("export")
@options.db_and_cube
@click.option(
    "--by", "levels", multiple=True, metavar="LEVEL", help="Make a folder for each member."
)
@options.filters
@click.option(
    "-o",
    "--output",
    required=True,
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Write to this folder.",
)
def command(
    db: str, cube: str | None, levels: tuple[str, ...], output: Path, **filters: Any
) -> None:
    """Write a fact's rows as Parquet, partitioned by levels.

    \b
    Example:
      olapkit export retail.duckdb sales --by date.year -o exported
    """
    rows = options.build_query(options.open_once(db), cube, filters).export(output, levels)
    click.echo(f"Wrote {rows:,} rows to {output}.", err=True)
