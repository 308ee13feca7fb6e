"""Puts tests/benchmarks/floor.c, the baseline for time stolen from a guest, into dom0."""

from tests.cache import REPOSITORY, cached, run_tool
from tests.lab.lab import Lab

_SOURCE = REPOSITORY / "tests/benchmarks/floor.c"
_FLAGS = ("-O2", "-Wall", "-Werror", "-lxencall")


def install_floor(lab: Lab) -> str:
    """Return the program's path in dom0. libxencall is stable, so one build serves every Xen."""
    folder = cached(
        "floor",
        [_SOURCE, _FLAGS],
        lambda out: run_tool("gcc", _SOURCE, *_FLAGS, "-o", out / "floor"),
    )
    return lab.put(folder / "floor", "/usr/local/bin/floor")
