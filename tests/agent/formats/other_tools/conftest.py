import pytest

from tests.agent.formats.other_tools.consumers import Perf


@pytest.fixture(autouse=True)
def _own_image_store(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("SUDO_UID", raising=False)


@pytest.fixture(
    params=[
        pytest.param(None, id="host", marks=pytest.mark.slow),
        pytest.param("trixie", marks=pytest.mark.long),
    ]
)
def perf(request, tmp_path):
    """Debian 13 has perf 6.12."""
    return Perf(tmp_path, request.param)
