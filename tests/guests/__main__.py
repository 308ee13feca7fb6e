"""python -m tests.guests [NAME...]"""

import click

from tests.guests import GUESTS, build


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(GUESTS)), metavar="[NAME]...")
def main(names: tuple[str, ...]) -> None:
    """Build the named test guests, or all of them, and print their paths."""
    for name in names or GUESTS:
        click.echo(build(name))


main()
