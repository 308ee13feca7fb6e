"""`list`: the domains, and the image found for each."""

import click

from agent.cli.target_options import simulate_option


@click.command()
@simulate_option
def command(simulate: bool) -> None:
    """Show the domains, and the ELF found for each."""
    from agent.base.text import printable
    from agent.formats.text_table import align
    from agent.targets.xen.host import Simulation, open_host
    from agent.targets.xen.toolstack import describe_kernel
    from hypercall.domains import list_domains

    xen = open_host(Simulation() if simulate else None).xen
    rows = [["ID", "Name", "Type", "vCPUs", "Memory", "State", "ELF"]]
    for domain in list_domains(xen):
        rows.append(
            [
                str(domain.id),
                printable(domain.name),
                "HVM/PVH" if domain.hvm else "PV",
                str(domain.vcpus),
                f"{domain.memory >> 20} MiB",
                domain.state,
                printable(describe_kernel(xen, domain)),
            ]
        )
    if simulate:
        click.echo("A simulated host.")
    click.echo("\n".join(align(rows, "><<>><<")))
