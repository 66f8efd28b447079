from pathlib import Path

import click

from olapkit.cli import options


def _part(name: str, help: str) -> click.Option:
    return click.Option([f"--{name}", "part"], flag_value=name, default=None, help=help)


@click.command(
    "describe",
    params=[
        _part("diagram", "Draw the schema, in Mermaid."),
        _part("lattice", "Draw the lattice with the stored cuboids marked, in Mermaid."),
        _part("levels", "List the levels."),
        _part("measures", "List the measures."),
        _part("cuboids", "List all cuboids with their sizes."),
        _part("loads", "List the loads."),
        _part("lineage", "List where each column comes from."),
        _part("quarantine", "List the rows that were set aside."),
    ],
)
@options.db_and_cube
@options.output
def command(
    db: str, cube: str | None, part: str | None, format: str | None, output: Path | None
) -> None:
    """Show cubes with their measures, hierarchies, members and cuboids, and a diagram.

    \b
    Examples:
      olapkit describe retail.duckdb sales
      olapkit describe retail.duckdb --diagram
      olapkit describe retail.duckdb --loads --format csv
    """
    import pyarrow as pa

    from olapkit.output import Shape, write

    description = options.open_once(db).describe(cube)
    if part in ("diagram", "lattice"):
        options.echo(getattr(description, part)(), format, output)
    elif part or format or output:
        rows = getattr(description, part or "levels")()
        table = rows if isinstance(rows, pa.Table) else pa.Table.from_pylist(rows)
        write(table.to_reader(), Shape(), format, output)
    else:
        click.echo(f"{description}\n\n```mermaid\n{description.diagram()}\n```")
