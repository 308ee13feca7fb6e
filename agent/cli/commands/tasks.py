"""`tasks`: what an OCaml program's tasks are waiting for."""

import click

from agent.base.units import SECOND
from agent.cli.params import DURATION, output_options
from agent.cli.target_options import TargetOptions, with_snapshot_target
from agent.formats import FORMATS, RECORDING, Options


@click.command()
@with_snapshot_target
@click.option(
    "-d", "--duration", type=DURATION, help="Repeat for this long, and show the time spent waiting."
)
@click.option("--interval", type=DURATION, help="The time between snapshots.  [default: 1s]")
@output_options([RECORDING, *FORMATS])
def command(
    target: TargetOptions,
    duration: int | None,
    interval: int | None,
    output: str | None,
    format_name: str | None,
) -> None:
    """Show what an OCaml guest's tasks are waiting for.

    It pauses the guest to copy its memory, and groups Lwt's pending promises and parked fibers by
    their stacks. A promise that nothing refers to is garbage, and cannot be seen. With --duration,
    the pauses take at most 5% of the time.

    \b
      sudo unikprof-agent tasks --domain mirage-web
      sudo unikprof-agent tasks --domain mirage-web --duration 1m -o waiting.html
      unikprof-agent tasks --core web.core --elf dist/web.xen
    """
    if interval and not duration:
        raise click.UsageError("--interval goes with --duration.")
    if duration and target.core:
        raise click.UsageError("A core file holds one moment, so --duration does not apply.")

    from agent.cli.outputs import Outputs
    from agent.cli.tasks_run import run_tasks

    run_tasks(target, Outputs(output, format_name, Options()), duration, interval or SECOND)
