import socket

import pytest

from agent.base.errors import AgentError
from agent.service.store import Store
from tests.agent.service.harness import LISTEN


def test_a_reload_changes_guests_and_rates_without_a_break(harness):
    _, dns, _ = (harness.create(name) for name in ("web", "dns", "ntp"))
    harness.start(domains='["web", "dns"]')
    harness.run(1)
    web = harness.daemon.watcher.guests[0]
    harness.reload("[domain.web]\nfreq = 499", domains='["web", "ntp"]')
    harness.run(1)
    pauses, ticks = dns.pauses, harness.metrics()("ticks_total", domain="web")
    harness.run(2)
    assert set(harness.profiled()) == {"web", "ntp"}
    assert web in harness.daemon.watcher.guests
    assert dns.pauses == pauses
    assert harness.metrics()("ticks_total", domain="web") - ticks == pytest.approx(998, rel=0.05)


def test_a_reload_moves_the_store_and_starts_and_stops_listening(harness):
    harness.create("web")
    harness.start()
    harness.run(1)
    harness.reload(LISTEN + 'directory = "elsewhere"')
    harness.run(1)
    assert harness.request("/metrics").status == 200
    assert len(harness.windows()) == len(list(harness.folder.glob("elsewhere/*/*"))) == 1
    Store(harness.directory).close()
    address = harness.daemon.web.address
    harness.reload()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(address)


@pytest.mark.parametrize(
    "bad",
    [
        "frek = 1",
        'directory = "agent.toml/below"',
        'listen = "127.0.0.1:{taken}"\ndirectory = "elsewhere"',
        '[push]\nurl = "https://127.0.0.1:{taken}"\nca_file = "agent.toml"',
    ],
)
def test_a_bad_file_leaves_the_running_settings_in_place(harness, caplog, bad):
    web = harness.create("web")
    harness.start(LISTEN)
    harness.run(1)
    before = harness.daemon.settings, harness.daemon.web.address
    with socket.create_server(("127.0.0.1", 0)) as taken:
        harness.reload(bad.format(taken=taken.getsockname()[1]), domains="[]")
    harness.run(1)
    assert (harness.daemon.settings, harness.daemon.web.address) == before
    assert harness.profiled() == {"web": web.id}
    assert harness.request("/metrics").status == 200
    assert harness.metrics()("reloads_total", result="refused") == 1
    assert "the running settings stay" in caplog.text
    Store(harness.folder / "elsewhere").close()


def test_an_address_that_is_taken_is_named_and_the_old_one_serves_on(harness, caplog):
    harness.start(LISTEN)
    # The closed connection lingers on the port, which must not keep the daemon from it.
    assert harness.request("/").status == 200
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = "{}:{}".format(*taken.getsockname())
        harness.reload(f'listen = "{address}"')
    assert f"listen: cannot listen on {address}: Address already in use" in caplog.text
    assert harness.request("/").status == 200


def test_two_daemons_cannot_share_a_directory(harness):
    harness.start()
    with pytest.raises(AgentError, match="another daemon"):
        Store(harness.directory)
