"""`stat`: times, switches and hardware events for each vCPU."""

import click

from agent.base.units import MILLISECOND, SECOND
from agent.cli.params import DURATION, seed_option
from agent.cli.target_options import simulate_option

_SHORTEST_INTERVAL = 100 * MILLISECOND
_SIMULATED_DURATION = 2 * SECOND


@click.command()
@click.option(
    "-D",
    "--domain",
    "domains",
    metavar="NAME|ID",
    multiple=True,
    help="A guest to count. May be repeated.  [default: every guest]",
)
@click.option(
    "-e",
    "--event",
    "events",
    metavar="LIST",
    multiple=True,
    help="Any of cycles, instructions, cache-misses, branch-misses and raw rUUEE.",
)
@click.option("--period", type=int, help="Events between two of xenoprof's samples.")
@click.option("-d", "--duration", type=DURATION, help="Stop after this long: 30, 30s, 5m.")
@click.option("-I", "--interval", type=DURATION, help="Print this often, in steps of 100ms.")
@click.option("--json", "as_json", is_flag=True, help="Print a line of JSON for each table.")
@simulate_option
@seed_option
def command(
    domains: tuple[str, ...],
    events: tuple[str, ...],
    period: int | None,
    duration: int | None,
    interval: int | None,
    as_json: bool,
    simulate: bool,
    seed: int,
) -> None:
    """Count each vCPU's time, switches and hardware events.

    It runs until Ctrl-C, the end of --duration or the end of the last guest. It pauses no guest.

    \b
      sudo unikprof-agent stat --domain mirage-web --domain mirage-dns --interval 1s
      sudo unikprof-agent stat --domain mirage-web --event cycles,instructions -d 10
      unikprof-agent stat --simulate --event cycles,instructions,cache-misses
    """
    if interval and interval % _SHORTEST_INTERVAL:
        raise click.BadParameter("give a multiple of 100ms, such as 1s.", param_hint="--interval")

    from agent.cli.stat_run import count
    from agent.targets.xen.counters.events import parse_events
    from agent.targets.xen.host import Simulation

    if simulate and not interval:
        duration = duration or _SIMULATED_DURATION
    simulation = Simulation(seed, rival=True, paced=not duration) if simulate else None
    count(simulation, domains, parse_events(events, period), duration, interval, as_json)
