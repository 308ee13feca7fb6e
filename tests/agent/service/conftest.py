import logging

import pytest

from agent.service.push import pusher
from tests.agent.service.pyroscope import Pyroscope
from tests.cache import run_tool


@pytest.fixture
def harness(tmp_path, caplog):
    # Imported here because it needs the simulator, and the lab's tests do not.
    from tests.agent.service.harness import Harness

    caplog.set_level(logging.INFO, "agent")
    harness = Harness(tmp_path)
    yield harness
    harness.stop()
    assert harness.host.mappings == 0


@pytest.fixture(scope="session")
def certificate(tmp_path_factory):
    """The files of a self-signed certificate for 127.0.0.1, and of its key."""
    folder = tmp_path_factory.mktemp("tls")
    files = folder / "cert.pem", folder / "key.pem"
    run_tool(
        *("openssl", "req", "-x509", "-nodes", "-newkey", "ec"),
        *("-pkeyopt", "ec_paramgen_curve:prime256v1", "-subj", "/CN=test"),
        *("-addext", "subjectAltName=IP:127.0.0.1", "-out", files[0], "-keyout", files[1]),
    )
    return files


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pusher, "FIRST_BACKOFF", 0.01)
    with Pyroscope() as server:
        yield server
    assert server.violations == []
