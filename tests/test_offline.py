"""`make offline` gives an archive that installs in a dom0 with no pip, network or compiler."""

import sys

import pytest

from tests.cache import REPOSITORY, run_tool
from tests.lab.product import build_wheel

_INSTALL = """
sha256sum -c ./*.sha256 && tar -xzf ./*.tar.gz && ./unikprof-*/install.sh /work/opt /work/bin
"""


@pytest.mark.long
def test_the_archive_installs_and_pipes_a_recording_out(lab, tmp_path):
    python = lab.shell("python3 -c 'import sys; print(*sys.version_info[:2], sep=\".\")'").stdout
    settings = f"WHEEL={build_wheel()}", f"OFFLINE_PYTHONS={python.strip()}", f"DIST={tmp_path}"
    run_tool("make", "-C", REPOSITORY, "archives", f"VENV={sys.prefix}", *settings)
    for path in tmp_path.glob("*.tar.gz*"):
        lab.put(path, f"/work/{path.name}")
    lab.shell(_INSTALL)
    where = lab.run("/work/opt/bin/python", "-c", "import agent, click; print(agent, click)").stdout
    assert where.count("/work/opt/") == 2

    lab.create_guest("c-split")
    agent = "/work/bin/unikprof-agent"
    piped = lab.shell(f"{agent} --domain c-split -d 1 -o - | {agent} report - --format folded")
    assert "guest_main;serve;compress " in piped.stdout
