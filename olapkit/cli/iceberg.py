from pathlib import Path
from typing import Any

import click

from olapkit.cli import options


@click.command("iceberg")
@options.db_and_cube
@options.measures
@options.by
@click.option(
    "--min-support",
    type=click.IntRange(1),
    required=True,
    metavar="N",
    help="The fewest facts in a cell.",
)
@click.option(
    "--algorithm",
    type=click.Choice(["auto", "buc", "star", "multiway"]),
    default="auto",
    show_default=True,
)
@options.filters
@options.having
@click.option(
    "--order", multiple=True, metavar='"NAME [desc]"', help="Sort by a level or a measure."
)
@options.limit
@click.option("--no-cuboids", is_flag=True, help="Read the facts.")
@options.output
def command(
    db: str,
    cube: str | None,
    min_support: int,
    algorithm: str,
    format: str | None,
    output: Path | None,
    **rest: Any,
) -> None:
    """List every cell that has enough facts, at every combination of the levels.

    A level that a cell leaves out has its bit set in the column _grouping.

    \b
    Examples:
      olapkit iceberg retail.duckdb sales --by store.state --by channel -m revenue --min-support 500
      olapkit iceberg retail.duckdb sales --by date.month --by product.name -m units \\
          --min-support 20 --having "revenue > 1000" -o cells.parquet
    """
    query = options.build_query(options.open_once(db), cube, rest)
    query.iceberg(min_support, algorithm).write(output, format)
