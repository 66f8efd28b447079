import click

from olapkit.cli import options
from olapkit.errors import OlapError, Place


@click.command("verify")
@options.db_and_cube
def command(db: str, cube: str | None) -> None:
    """Compare every cuboid with the facts.

    \b
    Example:
      olapkit verify retail.duckdb
    """
    warehouse = options.open_once(db)
    outcome = warehouse.verify(cube)
    if not outcome:
        fix = "run 'olapkit materialize' to compute them again."
        raise OlapError("wrong-cuboid", str(outcome), fix, Place(warehouse.address))
    click.echo(outcome)
