"""`vpmu`: shows and sets the mode of Xen's vPMU."""

from pathlib import Path

import click

BOOT_FILE = Path("/etc/tmpfiles.d/unikprof-vpmu.conf")


@click.command()
@click.argument("mode", type=click.Choice(["off", "self", "hv", "all"]), required=False)
@click.option("--at-boot", is_flag=True, help="Set it at every boot, before any guest starts.")
def command(mode: str | None, at_boot: bool) -> None:
    """Show or set who has the hardware counters.

    With `self` each guest has its own, and with `all` dom0 has them.

    `stat --event` needs `all` on a host without xenoprof. Xen refuses that change once a guest
    exists, so it usually takes a reboot:

    \b
      sudo unikprof-agent vpmu all --at-boot
    """
    if at_boot and not mode:
        raise click.UsageError("Say which mode to set at boot, as in: vpmu all --at-boot")

    from agent.base.errors import AgentError
    from agent.cli.messages import say
    from agent.targets.xen.counters import vpmu
    from agent.targets.xen.host import open_xen
    from hypercall.xenpmu import Mode

    xen = open_xen()
    if mode and at_boot:
        vpmu.set_mode_at_boot(Mode[mode.upper()], BOOT_FILE)
        say(f"Wrote {BOOT_FILE}, which systemd applies at each boot. Delete it to undo that.")
    try:
        if mode:
            vpmu.change_mode(xen, Mode[mode.upper()])
        click.echo(vpmu.current_mode(xen).name.lower())
    except AgentError as error:
        if not at_boot:
            raise
        say(f"It is not in effect yet: {error}.")
