from pathlib import Path

import pytest

from tests.cache import cached, run_tool

_SOURCE = Path(__file__).parent / "program.S"


@pytest.fixture(scope="session")
def program():
    def link(folder):
        run_tool("gcc", "-nostdlib", "-static-pie", "-Wl,--build-id", _SOURCE, "-o", folder / "app")

    return cached("guests/linux-program", [_SOURCE], link) / "app"
