"""The entry point: finds the command, and turns each expected failure into one message."""

import importlib
import os
import pkgutil
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from agent import __version__
from agent.base.errors import AgentError
from agent.base.text import printable
from agent.cli import commands
from agent.cli.interrupts import die_by_sigint
from hypercall.errors import XenError
from symbolize.errors import ImageError

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

DEFAULT_COMMAND = "record"
_OWN_OPTIONS = ("-h", "--help", "--version")


class _Commands(click.Group):
    """Each module in `commands` defines a `command`, named after the module."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(commands.__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        return module.command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if args and args[0].startswith("-") and args[0] not in _OWN_OPTIONS:
            args = [DEFAULT_COMMAND, *args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # click would exit with 1, as for an error, and Python would complain when it flushes.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)
        except KeyboardInterrupt:
            die_by_sigint()
            raise

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        offers = super().shell_complete(ctx, incomplete)
        default = self.get_command(ctx, DEFAULT_COMMAND)
        if default and incomplete.startswith("-"):
            offers += default.shell_complete(click.Context(default, ctx), incomplete)
        return offers


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="unikprof")
def cli() -> None:
    """Find out where a Xen guest spends its CPU time.

    \b
    With no command, the options are those of `record`:
      sudo unikprof-agent --domain mirage-web --freq 999
      unikprof-agent --simulate --duration 5
    """


def main() -> None:
    _fill_closed_streams()
    try:
        cli(prog_name="unikprof-agent")
    except (AgentError, ImageError, XenError) as error:
        _fail(str(error))
    except MemoryError:
        _fail("out of memory. Try fewer or shorter recordings, or a machine with more")
    except OSError as error:
        _fail(
            f"{error.filename}: {error.strerror}"
            if error.filename
            else error.strerror or str(error)
        )


def _fill_closed_streams() -> None:
    """Else the first file that we open, perhaps a recording, would get the stream's number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115


def _fail(message: str) -> None:
    sys.exit(f"unikprof-agent: {printable(message)}")
