"""`install-service`: sets the daemon up under systemd."""

from pathlib import Path

import click

from agent.cli.messages import say, warn


@click.command()
@click.option(
    "-D",
    "--domain",
    "domains",
    metavar="PATTERN",
    multiple=True,
    help="A guest to name in a new configuration, such as 'mirage-*'. May be repeated.",
)
@click.option(
    "--root",
    type=click.Path(file_okay=False, path_type=Path),
    default="/",
    help="Install below this folder, as for a package.",
)
def command(domains: tuple[str, ...], root: Path) -> None:
    """Install the daemon's systemd unit and configuration.

    A configuration that exists is kept. Nothing is started.
    """
    from agent.service.systemd.install import UNIT_NAME, install, unsafe_program

    for message in install(root, domains):
        say(message)
    if path := unsafe_program():
        warn(f"root will run the code in {path}, which others can change. Install it as root.")
    say(f"To start it: systemctl daemon-reload && systemctl enable --now {UNIT_NAME}")
