import base64
import select
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from agent.service.web import app, listener
from tests import debian, guests
from tests.agent.formats.other_tools.consumers import output_of
from tests.agent.rows import rows_of
from tests.agent.service.harness import LISTEN
from tests.agent.service.scraping import Scrape
from tests.sim.helpers import domain_named
from tests.waiting import wait_until

PROFILE = "/debug/pprof/profile"
TOKEN = "s3cret-token"


@pytest.fixture
def serving(harness):
    harness.create("web", guests.build("c-split"), speed=1)
    harness.start(LISTEN + 'allowed_hosts = ["Xen1.example.org"]')
    harness.run(1)
    return harness


@pytest.fixture
def with_token(serving):
    (serving.folder / "token").write_text(f"{TOKEN}\r\n")
    serving.reload(LISTEN + 'token_file = "token"')
    return serving


def exchange(harness, request):
    with socket.create_connection(harness.daemon.web.address, timeout=60) as connection:
        connection.sendall(request)
        return connection.recv(4096)


def test_nothing_listens_unless_it_is_asked_for(harness):
    harness.start()
    assert harness.daemon.web is None


def test_metrics_agree_with_the_recordings(serving):
    serving.create("deep", guests.build("c-deep"))
    serving.run(1)
    metrics = Scrape(serving.request("/metrics").body)
    profile = serving.profile("web")
    assert metrics("samples_total", domain="web") == len(list(rows_of(profile))) > 150
    assert metrics("paused_seconds_total", domain="web") == profile.tally.paused_time / 1e9
    assert metrics("cpu_seconds_total", domain="web") == profile.tally.cpu_time / 1e9
    assert metrics("truncated_stacks_total") == 0
    assert metrics("agent_cpu_seconds_total") > 0
    assert metrics("agent_resident_bytes") > 10**7
    assert metrics("info", simulated="true") == 1


@pytest.mark.long
def test_promtool_finds_nothing_wrong(serving):
    serving.create('a "quoted\\" \nname')
    serving.run(1)
    promtool = debian.tree("bookworm", ["prometheus"]) / "usr/bin/promtool"
    text = serving.request("/metrics").body
    done = subprocess.run(
        [promtool, "check", "metrics"], input=text, capture_output=True, check=False
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")
    assert b"quoted" in text


@pytest.mark.slow
def test_go_tool_pprof_pulls_a_profile_with_the_token(with_token, monkeypatch):
    monkeypatch.setenv("PPROF_TMPDIR", str(with_token.folder))
    url = f"http://:{TOKEN}@{with_token.daemon.web.address}{PROFILE}?domain=web"
    with ThreadPoolExecutor(1) as client:
        output = client.submit(output_of, "go", "tool", "pprof", "-top", "-seconds=10", url)
        # A pull ends at a tick, so its exact length depends on when it starts.
        wait_until(lambda: with_token.daemon._pulls._waiting or output.done())
        with_token.run(11)
    text = output.result()
    assert "Duration: 10s" in text
    rows = [line.split() for line in text.splitlines() if line.count("%") == 3]
    shares = {row[-1]: float(row[4][:-1]) / 100 for row in rows[1:]}
    for function, share in guests.GUESTS["c-split"].split.items():
        assert shares[function] == pytest.approx(share, abs=0.06)


def test_a_pull_adds_no_pause(serving):
    web = domain_named(serving.host, "web")
    began, pauses = serving.host.now(), web.pauses
    reply = serving.while_running(serving.request, f"{PROFILE}?domain={web.id}&seconds=2")
    assert (reply.status, reply.body[:2]) == (200, b"\x1f\x8b")
    assert (web.pauses - pauses) / (serving.host.now() - began) * 1e9 == pytest.approx(99, rel=0.1)


def test_a_pull_of_a_guest_that_ends_gives_what_there_is(serving):
    with ThreadPoolExecutor(1) as client:
        reply = client.submit(serving.request, f"{PROFILE}?domain=web&seconds=300")
        wait_until(lambda: serving.daemon._pulls._waiting)
        serving.run(1)
        serving.xl.destroy(domain_named(serving.host, "web"))
        serving.run(1)
    assert reply.result().status == 200


@pytest.mark.parametrize(
    "page, status, words",
    [
        (f"{PROFILE}?domain=dns&seconds=1", 404, b"These are: web"),
        (f"{PROFILE}?seconds=1", 400, b"?domain=NAME"),
        (f"{PROFILE}?domain=web&seconds=301", 400, b"from 1 to 300"),
        (f"{PROFILE}?domain=web&seconds=-1", 400, b"from 1 to 300"),
        ("/<script>", 404, b"/metrics"),
    ],
)
def test_a_bad_request_is_explained_in_plain_text(serving, page, status, words):
    reply = serving.while_running(serving.request, page)
    assert (reply.status, reply.headers.get_content_type()) == (status, "text/plain")
    assert words in reply.body


def test_only_known_hosts_are_answered(serving):
    for host in ("localhost:8000", "[::1]", "127.0.0.1", "xen1.EXAMPLE.org.:9464"):
        assert serving.request("/metrics", Host=host).status == 200
    for host in (
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example",
        "192.0.2.1",
        "",
    ):
        assert serving.request("/metrics", Host=host).status == 403
    assert b" 403 " in exchange(serving, b"GET /metrics HTTP/1.0\r\n\r\n")
    assert serving.request("/metrics", "POST").status == 405


def test_a_token_guards_every_page_and_is_never_written_down(with_token, caplog):
    basic = base64.b64encode(f"anyone:{TOKEN}".encode()).decode()
    for offered in (
        "",
        TOKEN,
        "Bearer ",
        f"Bearer {TOKEN}x",
        "Bearer é",
        "Basic !",
        f"Basic {TOKEN}",
    ):
        for page in ("/", "/metrics", f"{PROFILE}?domain=web"):
            assert with_token.request(page, Authorization=offered).status == 401
    for offered in (f"Bearer {TOKEN}", f"Basic {basic}"):
        reply = with_token.request("/metrics", Authorization=offered)
        assert reply.status == 200
    with_token.run(1)
    assert TOKEN not in caplog.text + reply.body.decode() + repr(with_token.profile().runs)


@pytest.mark.slow
def test_https(serving, certificate):
    serving.reload(LISTEN + 'cert_file = "{}"\nkey_file = "{}"'.format(*certificate))
    trusting = ssl.create_default_context(cafile=certificate[0])
    assert serving.request("/metrics", tls=trusting).status == 200
    with pytest.raises(ConnectionError):
        serving.request("/metrics")


def test_a_long_request_is_refused(serving):
    assert b" 431 " in exchange(serving, b"GET /" + b"a" * 10_000 + b" HTTP/1.0\r\n\r\n")
    assert b" 431 " in exchange(serving, b"GET / HTTP/1.0\r\n" + b"A: b\r\n" * 1500 + b"\r\n")


def test_a_client_that_stalls_is_dropped(serving, monkeypatch):
    monkeypatch.setattr(listener, "TIMEOUT_SECONDS", 0.05)
    assert exchange(serving, b"GET /metrics HTTP/1.0\r\n") == b""


def test_a_client_that_drips_is_dropped(serving, monkeypatch):
    monkeypatch.setattr(listener, "TIMEOUT_SECONDS", 0.2)
    reply = b""
    connection = socket.create_connection(serving.daemon.web.address, timeout=60)
    with connection, suppress(ConnectionError):
        while not select.select([connection], [], [], 0.005)[0]:
            connection.send(b"a")
        reply = connection.recv(4096)
    # With a timeout for each byte, this would be the refusal of a long request.
    assert reply == b""


def test_a_silent_client_holds_up_no_other_handshake(serving, certificate, monkeypatch):
    monkeypatch.setattr(listener, "TIMEOUT_SECONDS", 600)
    serving.reload()
    serving.reload(LISTEN + 'cert_file = "{}"\nkey_file = "{}"'.format(*certificate))
    trusting = ssl.create_default_context(cafile=certificate[0])
    with socket.create_connection(serving.daemon.web.address):
        assert serving.request("/metrics", tls=trusting).status == 200


@pytest.mark.parametrize(
    "head", [b"marker", b"GET //[marker HTTP/1.0", b"GET / marker", b"GET / HTTP/1.0\r\n marker"]
)
def test_a_malformed_request_is_neither_repeated_nor_logged(serving, caplog, capfd, head):
    reply = exchange(serving, head + b"\r\n\r\n")
    assert b" 400 " in reply
    assert "marker" not in reply.decode() + caplog.text + capfd.readouterr().err


def test_no_version_is_announced(serving):
    assert serving.request("/").headers["Server"] == "unikprof"


def test_a_pull_outlasts_a_move_to_another_address(serving):
    with ThreadPoolExecutor(1) as client:
        reply = client.submit(serving.request, f"{PROFILE}?domain=web&seconds=1")
        wait_until(lambda: serving.daemon._pulls._waiting)
        serving.reload('listen = "127.0.0.2:0"')
        serving.run(2)
    assert reply.result().status == 200
    assert serving.daemon.web.address[0] == "127.0.0.2"
    assert serving.request("/metrics").status == 200


def test_connections_are_bounded(serving, monkeypatch):
    monkeypatch.setattr(listener, "MAX_CONNECTIONS", 3)
    monkeypatch.setattr(listener, "TIMEOUT_SECONDS", 60)
    with ExitStack() as clients:
        for _ in range(3):
            clients.enter_context(socket.create_connection(serving.daemon.web.address))
        assert b" 503 " in exchange(serving, b"")
    wait_until(lambda: not serving.daemon.web._listener.clients)
    assert serving.request("/metrics").status == 200


def test_pulls_are_bounded_and_leave_room_for_metrics(harness, monkeypatch):
    monkeypatch.setattr(app, "MAX_PULLS", 1)
    harness.start(LISTEN)
    with socket.create_connection(harness.daemon.web.address, timeout=60) as first:
        first.sendall(f"GET {PROFILE}?domain=web HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        wait_until(lambda: harness.daemon._pulls._waiting)
        assert harness.request(f"{PROFILE}?domain=web").status == 429
        assert harness.request("/metrics").status == 200
        harness.stop()
        assert b" 503 " in first.recv(4096)


def test_abandoned_pulls_make_way_and_others_do_not(serving, monkeypatch):
    monkeypatch.setattr(app, "MAX_PULLS", 2)
    page, address = f"{PROFILE}?domain=web&seconds=", serving.daemon.web.address
    with (
        socket.create_connection(address, 60) as stays,
        socket.create_connection(address, 60) as goes,
    ):
        for client in (stays, goes):
            client.sendall(f"GET {page}300 HTTP/1.0\r\nHost: localhost\r\n\r\n".encode())
        wait_until(lambda: len(serving.daemon._pulls._waiting) == 2)
        serving.run(1)
        assert serving.request(f"{page}1").status == 429
        goes.shutdown(socket.SHUT_WR)
        assert serving.while_running(serving.request, f"{page}1").status == 200
        assert b" 503 " in goes.recv(4096)
        serving.stop()
        assert b" 200 " in stays.recv(4096)
