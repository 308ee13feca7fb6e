"""python -m tests.lab: a lab that stays up between test runs, for development."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import click

from tests import guests
from tests.lab.channel import Process
from tests.lab.errors import LabError
from tests.lab.image import build_image
from tests.lab.lifecycle import attach, boot, borrow, persistent_machine
from tests.lab.product import build_wheel
from tests.lab.releases import RELEASES

version_argument = click.argument("version", type=click.Choice(list(RELEASES)))


@click.group()
def main() -> None:
    """Keep a Xen host running. UNIKPROF_LAB=VERSION makes pytest use it."""


@main.command()
@click.argument("version", type=click.Choice(list(RELEASES)), default=next(iter(RELEASES)))
def prepare(version: str) -> None:
    """Build dom0's image and the test guests now, and not when a test first needs them."""
    with ThreadPoolExecutor(2) as pool:
        image = pool.submit(build_image, RELEASES[version])
        list(pool.map(guests.build, guests.GUESTS))
        image.result()


@main.command()
@version_argument
def up(version: str) -> None:
    """Boot the lab, unless it is running, with the work tree installed."""
    if not persistent_machine(version).is_running():
        with boot(version, persistent=True) as lab:
            lab.install()
    click.echo(f"Xen {version} is up; its /share is {persistent_machine(version).share}")


@main.command()
@version_argument
def down(version: str) -> None:
    """Stop the lab and delete its files."""
    persistent_machine(version).stop()


@main.command()
@version_argument
@click.option("--wheel", is_flag=True, help="Build and install a wheel, as the tests do.")
def sync(version: str, wheel: bool) -> None:
    """Copy the work tree's packages and tests into dom0."""
    built = build_wheel() if wheel else None
    with borrow(version) as lab:
        lab.install(built)


@main.command(context_settings={"allow_interspersed_args": False})
@click.option("-s", "--sync", "sync_first", is_flag=True, help="Sync first.")
@click.option("-g", "--guest", "names", multiple=True, help="Boot this test guest first.")
@click.option("--peek", is_flag=True, help="Neither wait for a turn nor clean up.")
@click.option("--timeout", default=300.0, show_default=True, help="Longest silence, in seconds.")
@version_argument
@click.argument("command", nargs=-1, required=True)
def run(version, command, sync_first, names, peek, timeout) -> None:
    """Run COMMAND in dom0, then destroy all guests. A single word is a shell script."""
    argv = ("sh", "-c", *command) if len(command) == 1 else command
    with (attach if peek else borrow)(version) as lab:
        if sync_first:
            lab.install()
        for name in names:
            lab.create_guest(name)
        process = lab.start(*argv)
        threading.Thread(target=_copy_input, args=[process], daemon=True).start()
        _copy_output(process, timeout)
    sys.exit(process.returncode)


def _copy_input(process: Process) -> None:
    while data := os.read(sys.stdin.fileno(), 65536):
        process.write(data)
    process.close_stdin()


def _copy_output(process: Process, timeout: float) -> None:
    def pending() -> bool:
        return bool(process.stdout or process.stderr)

    while pending() or not process.finished:
        process.wait_until(lambda: pending() or process.finished, "print or exit", timeout)
        for received, stream in (process.stdout, sys.stdout), (process.stderr, sys.stderr):
            count = stream.buffer.write(bytes(received))
            stream.buffer.flush()
            del received[:count]


try:
    main()
except LabError as error:
    sys.exit(f"lab: {error}")
