"""The options that say what to sample, which `record`, `top` and `dump` share."""

import functools
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from agent.cli.params import DIRECTORY, FILE, FREQUENCY, Command, seed_option, together

simulate_option = click.option(
    "--simulate", is_flag=True, help="Use a simulated Xen host. Needs neither Xen nor root."
)
frequency_option = click.option(
    "-F",
    "--freq",
    type=FREQUENCY,
    default="99",
    show_default=True,
    help="How many times a second to sample.",
)

_options = together(
    click.option(
        "-D",
        "--domain",
        "domains",
        metavar="NAME|ID",
        multiple=True,
        help="The guest to sample. May be repeated.",
    ),
    click.option("--wait", is_flag=True, help="Wait for the domain to appear."),
    click.option("-p", "--pid", type=click.IntRange(min=1), help="A Linux process to sample."),
    click.option("--elf", type=FILE, help="The guest's ELF file, if not the one in its config."),
    click.option(
        "--debug-dir",
        "debug_dirs",
        type=DIRECTORY,
        multiple=True,
        help="Where else to look for a stripped image's debug file.",
    ),
    click.option(
        "--symbols",
        "symbol_files",
        type=FILE,
        multiple=True,
        help="More names: nm -n output, System.map, kallsyms or a perf map.",
    ),
    simulate_option,
    seed_option,
    click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
)


@dataclass(frozen=True)
class TargetOptions:
    domains: tuple[str, ...]
    wait: bool
    pid: int | None
    elf: Path | None
    debug_dirs: tuple[Path, ...]
    symbol_files: tuple[Path, ...]
    simulate: bool
    seed: int
    command: tuple[str, ...]

    @property
    def is_process(self) -> bool:
        return bool(self.pid or self.command)

    def check(self) -> None:
        kinds = sum(map(bool, (self.domains or self.simulate, self.pid, self.command)))
        if kinds == 0:
            raise click.UsageError(
                "Say what to sample: --domain NAME (`unikprof-agent list` shows them), "
                "--simulate, --pid PID or -- COMMAND."
            )
        if kinds > 1:
            extra = f" '{self.command[0]}' was taken for a command." if self.command else ""
            raise click.UsageError(f"Sample a domain, a process or a command, not several.{extra}")
        if self.wait and self.is_process:
            raise click.UsageError("--wait is for domains.")
        if self.elf and len(self.domains) > 1:
            raise click.UsageError("--elf names one guest's image, so give one --domain.")


def with_target(function: Command) -> Command:
    """Adds the options, and passes them to the command as one checked `target`."""

    @functools.wraps(function)
    def wrapper(**arguments: Any) -> Any:
        target = TargetOptions(**{f.name: arguments.pop(f.name) for f in fields(TargetOptions)})
        target.check()
        return function(target, **arguments)

    return _options(wrapper)
