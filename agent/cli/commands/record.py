"""`record`: the default command."""

from pathlib import Path

import click

from agent.cli.params import DURATION, FILE, await_option, output_options
from agent.cli.target_options import TargetOptions, frequency_option, with_target
from agent.formats import FORMATS, RECORDING, Options


@click.command()
@with_target
@frequency_option
@click.option("-d", "--duration", type=DURATION, help="Stop after this long: 30, 30s, 5m.")
@output_options([RECORDING, *FORMATS])
@click.option("--idle", is_flag=True, help="Show idle time in the profile too.")
@await_option
@click.option(
    "-e", "--event", "events", multiple=True, help="Sample on this hardware event, such as cycles."
)
@click.option("--period", type=click.IntRange(min=1), help="Events between two samples.")
@click.option(
    "--xen-syms", type=FILE, help="Xen's own symbols, for event samples that land in Xen."
)
def command(
    target: TargetOptions,
    freq: int,
    duration: int | None,
    output: str | None,
    format_name: str | None,
    idle: bool,
    awaited: bool,
    events: tuple[str, ...],
    period: int | None,
    xen_syms: Path | None,
) -> None:
    """Record a guest or a process, and draw its flame graph.

    It runs until Ctrl-C, the end of --duration or the end of the target.

    \b
      sudo unikprof-agent --domain mirage-web --freq 999
      sudo unikprof-agent --domain 7 --duration 30s -o web.unikprof
      unikprof-agent --simulate --duration 5
      unikprof-agent --freq 999 -- ./dist/web --port 8080
    """
    if not events and (period or xen_syms):
        raise click.UsageError("--period and --xen-syms go with --event. For time, use --freq.")
    if events and awaited:
        raise click.UsageError("--event samples have no stacks, so --await does not apply.")
    if events and target.is_process:
        raise click.UsageError("--event samples Xen guests. For a process, use perf record.")

    from agent.cli.attach import attach
    from agent.cli.interrupts import Interrupts
    from agent.cli.outputs import Outputs
    from agent.cli.recording_run import record, summarise

    outputs = Outputs(output, format_name, Options(idle=idle, awaited=awaited))
    launched = bool(target.command)
    if launched:
        outputs.reserve_standard_output()
    with (
        Interrupts(launched) as stop,
        attach(target, stop, idle=idle, rival=bool(events), paced=not duration) as attached,
    ):
        stop.is_usual_end &= not duration
        if events:
            session = attached.events(events, period, duration, xen_syms)
        else:
            session = attached.timer(freq, duration)
        summarise(record(session, outputs, stop, launched), outputs, idle, launched)
