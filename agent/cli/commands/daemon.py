"""`daemon`: profiles a host's guests all the time."""

import os
from functools import partial
from pathlib import Path

import click

from agent.cli.interrupts import Interrupts
from agent.cli.messages import say
from agent.cli.target_options import simulate_option

_SIMULATED_DIRECTORY = Path("unikprof-simulated")


@click.command()
@click.option(
    "-c",
    "--config",
    type=click.Path(path_type=Path),
    help="The settings file.  [default: /etc/unikprof/agent.toml]",
)
@click.option("--check", is_flag=True, help="Only check the settings.")
@simulate_option
def command(config: Path | None, check: bool, simulate: bool) -> None:
    """Profile the guests that a file names, all the time.

    It stores one recording for each guest and window of time, which `report DIRECTORY` merges.
    SIGHUP reloads the file. `install-service` sets it up under systemd.

    With --simulate and no --config, it profiles two simulated guests into ./unikprof-simulated.
    """
    from agent.service.config.reader import read_settings
    from agent.service.config.settings import DEFAULT_DIRECTORY, DEFAULT_FILE, ConfigError, Settings
    from agent.service.config.values import Texts

    # Simulated windows must not end up among real ones unless someone asks for that.
    directory = _SIMULATED_DIRECTORY.absolute() if simulate else DEFAULT_DIRECTORY
    read = partial(read_settings, config or DEFAULT_FILE, directory)
    if simulate and not config:
        read = partial(Settings, domains=Texts(["*"]), directory=directory)
    try:
        if check:
            say(f"The settings are valid. They name: {', '.join(read().domains) or 'no guest'}")
            return
        with Interrupts() as stopping:
            from agent.service.last_directories import LastDirectories
            from agent.service.run import run_daemon
            from agent.service.systemd.journal import start_logging

            start_logging()
            run_daemon(read, LastDirectories(directory, config or DEFAULT_FILE), simulate, stopping)
    except ConfigError as error:
        say(f"unikprof-agent: {error}")
        # The unit does not restart after this status.
        raise click.exceptions.Exit(os.EX_CONFIG) from error
