"""The options that say what to sample or take a snapshot of, which the commands share."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import click

from agent.cli.params import DIRECTORY, FILE, FREQUENCY, Command, seed_option, together

DEFAULT_FREQUENCY = 99

simulate_option = click.option(
    "--simulate", is_flag=True, help="Use a simulated Xen host. Needs neither Xen nor root."
)
frequency_option = click.option(
    "-F",
    "--freq",
    type=FREQUENCY,
    default=str(DEFAULT_FREQUENCY),
    show_default=True,
    help="How many times a second to sample.",
)

core_option = click.option("--core", type=FILE, help="A file that `xl dump-core` wrote.")
_image_options = together(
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
    click.option(
        "--sysroot", type=DIRECTORY, help="A copy of a Linux guest's files, for its user stacks."
    ),
    simulate_option,
    seed_option,
)


def _domain_option(description: str) -> Callable[[Command], Command]:
    return click.option(
        "-D", "--domain", "domains", metavar="NAME|ID", multiple=True, help=description
    )


_sampling_options = together(
    _domain_option("The guest to sample. May be repeated."),
    click.option("--wait", is_flag=True, help="Wait for the domain to appear."),
    click.option("-p", "--pid", type=click.IntRange(min=1), help="A Linux process to sample."),
    _image_options,
    click.argument("command", nargs=-1, metavar="[-- COMMAND...]"),
)
_snapshot_options = together(
    _domain_option("The guest, which may have ended if its domain is preserved."),
    click.option("-p", "--pid", type=click.IntRange(min=1), help="A Linux process."),
    core_option,
    _image_options,
)


@dataclass(frozen=True)
class TargetOptions:
    domains: tuple[str, ...] = ()
    wait: bool = False
    pid: int | None = None
    elf: Path | None = None
    debug_dirs: tuple[Path, ...] = ()
    symbol_files: tuple[Path, ...] = ()
    sysroot: Path | None = None
    simulate: bool = False
    seed: int = 0
    command: tuple[str, ...] = ()
    core: Path | None = None

    @property
    def is_process(self) -> bool:
        return bool(self.pid or self.command)

    def check(self) -> None:
        kinds = sum(map(bool, (self.domains or self.simulate, self.pid, self.command)))
        if self.core and (kinds or self.wait):
            raise click.UsageError("--core names the target, so give no domain or process.")
        if kinds == 0 and not self.core:
            raise click.UsageError(
                "Say what to sample: --domain NAME (`unikprof-agent list` shows them), "
                "--simulate, --pid PID or -- COMMAND."
            )
        if kinds > 1:
            extra = f" '{self.command[0]}' was taken for a command." if self.command else ""
            raise click.UsageError(f"Sample a domain, a process or a command, not several.{extra}")
        if self.wait and self.is_process:
            raise click.UsageError("--wait is for domains.")
        if self.sysroot and self.is_process:
            raise click.UsageError("--sysroot is for Linux guests.")
        if self.elf and len(self.domains) > 1:
            raise click.UsageError("--elf names one guest's image, so give one --domain.")

    def check_for_snapshot(self) -> None:
        if not (self.domains or self.simulate or self.pid or self.core):
            raise click.UsageError(
                "Say what to look at: --domain NAME (`unikprof-agent list` shows them), "
                "--pid PID or --core FILE."
            )
        if len(self.domains) > 1:
            raise click.UsageError("A snapshot is of one guest, so give one --domain.")
        self.check()


def with_target(function: Command) -> Command:
    """Adds the options, and passes them to the command as one checked `target`."""
    return _sampling_options(_passing_target(function, TargetOptions.check))


def with_snapshot_target(function: Command) -> Command:
    """The same for one domain, process or core file."""
    return _snapshot_options(_passing_target(function, TargetOptions.check_for_snapshot))


def _passing_target(function: Command, check: Callable[[TargetOptions], None]) -> Command:
    @functools.wraps(function)
    def wrapper(**arguments: Any) -> Any:
        names = {field.name for field in fields(TargetOptions)} & arguments.keys()
        target = TargetOptions(**{name: arguments.pop(name) for name in names})
        check(target)
        return function(target, **arguments)

    return wrapper
