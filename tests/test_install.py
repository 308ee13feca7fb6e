"""The package works when it is installed outside the checkout. The lab's dom0 runs the wheel."""

import subprocess
import sys

import pytest

from tests.cache import REPOSITORY, run_tool
from tests.lab.product import build_wheel


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.long)])
def test_it_simulates_once_installed(tmp_path, source):
    if source == "wheel":
        requirement = f"{build_wheel()}[sim]"
    else:
        # Debian 12's pip takes a URL with no host for a path.
        requirement = f"unikprof[sim] @ git+file://localhost{REPOSITORY}"
    run_tool(sys.executable, "-m", "venv", tmp_path / "venv")
    run_tool(tmp_path / "venv/bin/pip", "install", requirement)
    command = [tmp_path / "venv/bin/unikprof-agent", "--simulate", "--duration", "1"]
    assert "Template.escape_html" in subprocess.check_output(command, cwd=tmp_path, text=True)
    assert (tmp_path / "mirage-web.html").stat().st_size > 10_000
