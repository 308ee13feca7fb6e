"""`heap`: what holds an OCaml program's memory."""

import click

from agent.cli.params import output_options
from agent.cli.target_options import TargetOptions, with_snapshot_target
from agent.formats import FORMATS, RECORDING, Options


@click.command()
@with_snapshot_target
@output_options([RECORDING, *FORMATS])
def command(target: TargetOptions, output: str | None, format_name: str | None) -> None:
    """Show what holds an OCaml guest's memory.

    It pauses the guest once, to copy its memory. Give two of its recordings to `diff` to see what
    has grown.

    \b
      sudo unikprof-agent heap --domain mirage-web
      sudo unikprof-agent heap --domain mirage-web -o monday.unikprof
      unikprof-agent heap --core web.core --elf dist/web.xen
    """
    from agent.cli.heap_run import run_heap
    from agent.cli.outputs import Outputs

    run_heap(target, Outputs(output, format_name, Options()))
