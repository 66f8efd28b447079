from datetime import date

import click

from olapkit.cli import options


@click.command("load")
@click.argument("db")
@click.argument("table")
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@options.loading
def command(
    db: str, table: str, files: tuple[str, ...], mode: str | None, as_of: date | None
) -> None:
    """Add rows to a fact or dimension, or to a join or bridge (OWNER.NAME).

    Content that is already loaded is skipped, and a table with a key is upserted. With --replace,
    files that were never loaded replace the whole table. If anything fails, nothing changes.

    \b
    Examples:
      olapkit load retail.duckdb returns february.csv
      olapkit load retail.duckdb store stores.xlsx
    """
    warehouse = options.open_to_change(db)
    before = len(warehouse.describe().loads())
    warehouse.load(table, *files, mode=mode, as_of=as_of)
    lines = warehouse.describe().loads()[before:]
    for line in lines:
        counts = (
            f"{line[n]:,} {n}" for n in ("added", "updated", "removed", "rejected") if line[n]
        )
        click.echo(f"{line['table']}: {', '.join(counts)}.", err=True)
    if not lines:
        click.echo("Nothing was new.", err=True)
