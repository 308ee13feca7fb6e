import base64
import errno
import gzip
import itertools
import os
import shutil
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, nullcontext, suppress

import pytest

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.profile.load import load_profile
from agent.service.config.settings import ConfigError, PushSettings
from agent.service.push import client, limits, parts, pusher
from agent.service.push.outbox import MAX_AGE
from agent.service.store import Store
from symbolize.unwind.end import End
from tests.agent.recordings import STARTED, Stack, make_header, make_profile, make_recording
from tests.agent.rows import rows_of
from tests.agent.service.harness import no_room
from tests.agent.service.pyroscope import Pyroscope
from tests.sim.helpers import domain_named
from tests.waiting import wait_until


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(pusher, "FIRST_BACKOFF", 0.01)
    with Pyroscope() as server:
        yield server
    assert server.violations == []


def push_config(server, more="", top=""):
    return f'window = "1s"\n{top}\n[push]\nurl = "{server.url}"\n{more}'


def start(harness, server, more="", top=""):
    harness.start(push_config(server, more, top))


def drain(harness):
    wait_until(lambda: not harness.daemon.storage.store.outbox)


def busy_windows(harness):
    """The last of a guest's windows may be too short for a sample, and then it is not pushed."""
    return sum(bool(parts.parts_of(load_profile([path]), {})) for path in harness.windows())


def outbox_files(harness):
    return len(list(harness.directory.glob("outbox/*")))


@contextmanager
def pushing(folder, server, recordings, now=STARTED + 60 * SECOND):
    """Offers ready-made windows, by their starts, to a pusher whose clock stands at `now`."""
    store, results = Store(folder), Counter()
    store.pushing, server.now = True, lambda: now
    for started, content in recordings.items():
        place, stream = store.create(make_header(started=started))
        stream.write(content)
        store.release(place)
    sender = pusher.Pusher(PushSettings(server.url), store.outbox, results, server.now)
    sender.start()
    try:
        yield store, results
    finally:
        sender.close()
        store.close()


@pytest.mark.slow
def test_pprof_reads_from_the_pushes_just_what_was_stored(harness, server):
    harness.create("web"), harness.create("dns")
    start(harness, server, 'labels = { region = "eu" }')
    harness.run(2)
    drain(harness)
    assert [push.labels["domain"] for push in server.pushes] == ["web", "dns"] * 2
    assert server.pushes[0].labels == {
        "__name__": "process_cpu",
        "service_name": "web",
        "domain": "web",
        "host": os.uname().nodename,
        "region": "eu",
        "simulated": "true",
    }
    profile = harness.profile()
    leaves = Counter(profile.locations[profile.stack(r.stack)[0]].name for r in rows_of(profile))
    pushed = server.stacks(harness.folder)
    assert Counter(stack[-1] for stack in pushed.elements()) == leaves
    assert (harness.metrics()("pushes_total", result="ok"), outbox_files(harness)) == (4, 0)


@pytest.mark.slow
def test_tls_a_password_and_a_tenant(harness, certificate, caplog):
    (harness.folder / "password").write_text("hunter2\n")
    credentials = 'username = "me"\npassword_file = "password"\ntenant = 42\n'
    harness.create("web")
    with Pyroscope(certificate=certificate) as server:
        server.authorization = "Basic " + base64.b64encode(b"me:hunter2").decode()
        start(harness, server, credentials)
        harness.run(1)
        wait_until(lambda: "certificate is not trusted" in caplog.text)
        assert server.requests == []
        harness.stop()
        start(harness, server, f'{credentials}ca_file = "{certificate[0]}"')
        drain(harness)
    assert len(server.pushes) == 1
    assert server.requests[0][1]["X-Scope-OrgID"] == "42"


def no_link(source, target):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("link", [os.link, no_link])
def test_an_outage_a_restart_and_retention_together_lose_nothing(
    harness, server, monkeypatch, link
):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    server.down = 503
    start(harness, server, top='keep = "1s"')
    harness.run(5)
    wait_until(lambda: len(server.requests) > 1)
    assert len(harness.windows()) < outbox_files(harness) == 5
    harness.stop()
    server.down = None
    start(harness, server)
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.pushes) == 5
    assert [push.started for push in server.pushes] == sorted(p.started for p in server.pushes)


def link_within_a_file_system(source, target, link=os.link):
    if source.parents[1] != target.parents[1]:
        raise OSError(errno.EXDEV, "Invalid cross-device link")
    link(source, target)


@pytest.mark.parametrize("link", [os.link, link_within_a_file_system, no_link])
def test_waiting_windows_follow_a_new_directory_and_outlive_a_restart(
    harness, server, caplog, monkeypatch, link
):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2.5)
    wait_until(lambda: server.requests)
    harness.directory, old = harness.folder / "elsewhere", harness.directory
    harness.reload(push_config(server))
    harness.run(1)
    assert (outbox_files(harness), list(old.glob("outbox/*"))) == (4, [])
    wait_until(lambda: caplog.text.count("Cannot push") == 2)
    harness.stop()
    assert f"Left {outbox_files(harness)} windows in {harness.directory}/outbox" in caplog.text
    server.down = None
    start(harness, server)
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.pushes) == 4


@pytest.mark.parametrize("room", [True, False])
def test_a_new_directory_during_a_request_neither_loses_nor_repeats_a_window(
    harness, server, monkeypatch, room
):
    monkeypatch.setattr(os, "link", link_within_a_file_system)
    harness.create("web")
    server.gate.clear()
    start(harness, server)
    harness.run(2)
    wait_until(lambda: server.requests)
    with nullcontext() if room else no_room(past=500):
        harness.reload(push_config(server, top='directory = "elsewhere"'))
    assert outbox_files(harness) == (0 if room else 2)
    server.gate.set()
    drain(harness)
    assert len({push.id for push in server.pushes}) == len(server.requests) == 2
    assert list(harness.folder.glob("*/outbox/*")) == []


def test_a_refusal_that_comes_after_the_reload_that_fixes_it_holds_nothing(harness, server):
    harness.create("web")
    server.gate.clear()
    server.script.append(401)
    start(harness, server)
    harness.run(2)
    wait_until(lambda: server.requests)
    harness.reload(push_config(server))
    server.gate.set()
    drain(harness)
    assert len(server.pushes) == 2


def test_a_guest_that_the_server_throttles_holds_up_no_other(harness, server, monkeypatch):
    monkeypatch.setattr(pusher, "_MAX_BACKOFF", 0.01)
    harness.create("new"), harness.create("web")
    server.over_series_limit = ["new"]
    start(harness, server)
    harness.run(3)
    wait_until(lambda: len(server.pushes) == 3)
    server.over_series_limit = ()
    drain(harness)
    assert [push.labels["domain"] for push in server.pushes] == ["web"] * 3 + ["new"] * 3
    assert server.pushes[3].started < server.pushes[4].started < server.pushes[5].started


def test_an_outbox_that_cannot_be_written_costs_no_window(harness, server):
    harness.create("web")
    start(harness, server)
    (harness.directory / "outbox").touch()
    harness.run(2)
    drain(harness)
    assert len(harness.windows()) == len(server.pushes) == 2


@pytest.mark.parametrize("link", [os.link, no_link])
def test_a_window_that_a_crash_cut_short_is_sent(harness, server, monkeypatch, link):
    monkeypatch.setattr(os, "link", link)
    harness.create("web")
    start(harness, server)
    harness.run(0.5)
    shutil.copytree(harness.directory, harness.folder / "crashed")
    with pushing(harness.folder / "crashed", server, {}, now=time.time_ns()) as (store, _):
        wait_until(lambda: not store.outbox)
    assert len(server.pushes) == 1


def test_a_server_that_hangs_delays_no_sampling(harness, server):
    harness.create("web")
    server.gate.clear()
    start(harness, server)
    harness.run(1)
    wait_until(lambda: server.requests)
    harness.run(3)
    assert (len(server.requests), harness.metrics()("windows_total")) == (1, 4)
    assert harness.metrics()("push_waiting_windows") == 4


def test_retries_back_off(tmp_path, server):
    server.script += [500, 502, 408, 503, 504]
    with pushing(tmp_path, server, {STARTED: make_recording(["a;b"])}) as (store, results):
        wait_until(lambda: not store.outbox)
    gaps = [b[0] - a[0] for a, b in itertools.pairwise(server.requests)]
    assert all(gap >= 0.009 * 2**n for n, gap in enumerate(gaps))
    assert results == {"retry": 5, "ok": 1}


@pytest.mark.slow
def test_retry_after_is_honoured(tmp_path, server):
    server.script.append(429)
    with pushing(tmp_path, server, {STARTED: make_recording(["a;b"])}):
        wait_until(lambda: server.pushes)
    assert server.requests[1][0] - server.requests[0][0] >= 1


@pytest.mark.parametrize("status", [400, 413, 422])
def test_an_invalid_profile_is_not_offered_again(harness, server, caplog, status):
    (harness.folder / "token").write_text("hunter2")
    server.authorization = "Bearer hunter2"
    server.script.append(status)
    harness.create("web")
    start(harness, server, 'token_file = "token"')
    harness.run(2)
    drain(harness)
    assert (len(server.requests), len(server.pushes)) == (2, 1)
    assert f"status {status}: no: Bearer [secret]" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize("status", [401, 403, 404, 307])
def test_a_refusal_is_not_retried_but_its_windows_wait_for_a_change(harness, server, status):
    harness.create("web")
    server.down = status
    start(harness, server)
    for count in (1, 2):
        harness.run(1)
        wait_until(
            lambda: all(window.held for window in harness.daemon.storage.store.outbox.pending())
        )
        assert len(server.requests) == outbox_files(harness) == count
    server.down = None
    harness.run(1)
    drain(harness)
    assert (len(server.requests), len(server.pushes)) == (5, 3)


def test_what_the_server_would_refuse_for_its_time_is_not_sent(tmp_path, server):
    starts = [STARTED - MAX_AGE, STARTED + 900 * SECOND, STARTED]
    recordings = {started: make_recording(["a;b"], started=started) for started in starts}
    with pushing(tmp_path, server, recordings) as (store, _):
        store.outbox.expire(server.now())
        wait_until(lambda: len(store.outbox) == 1)
    assert [push.started for push in server.pushes] == [STARTED]
    assert store.outbox.expired == 1


def test_a_damaged_or_idle_window_holds_up_no_other(tmp_path, server):
    idle = make_recording([Stack("", idle=True)])
    recordings = {
        STARTED - 2 * SECOND: b"junk",
        STARTED - SECOND: idle,
        STARTED: make_recording(["a"], name="é" * 3000),
    }
    with pushing(tmp_path, server, recordings) as (store, results):
        wait_until(lambda: not store.outbox)
    assert results == {"unusable": 1, "ok": 1}


@pytest.mark.slow
def test_a_window_of_too_many_stacks_is_cut_and_resumes_at_its_part(tmp_path, server):
    stacks = [[f"f{n // 130}", f"g{n % 130}"] for n in range(16_001)]
    server.script += [None, 403]
    with pushing(tmp_path / "store", server, {STARTED: make_recording(stacks)}) as (store, _):
        wait_until(lambda: store.outbox.pending()[0].held)
    with pushing(tmp_path / "store", server, {}) as (store, _):
        wait_until(lambda: not store.outbox)
    assert len({push.started for push in server.pushes}) == len(server.pushes) == 2
    assert server.stacks(tmp_path) == Counter(map(tuple, stacks))


def test_a_window_of_too_many_bytes_is_cut_unless_its_names_alone_are_too_many(monkeypatch):
    monkeypatch.setattr(parts, "MAX_PROFILE_BYTES", 4000)
    deep = make_profile([[*["deep"] * 200, f"f{n}"] for n in range(30)])
    assert [part.size <= 4000 for part in parts.parts_of(deep, {})] == [True] * 4
    with pytest.raises(AgentError, match="cannot be cut"):
        parts.parts_of(make_profile([str(n) * 500 for n in range(10)]), {})


@pytest.mark.parametrize("days", [8, -8])
def test_windows_that_wait_through_a_step_of_the_clock_are_sent(harness, server, days):
    harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2)
    harness.xl.destroy(domain_named(harness.host, "web"))
    harness.run(1)
    waiting = busy_windows(harness)
    harness.clock_error = days * 24 * MAX_AGE
    harness.run(1)
    server.down = None
    drain(harness)
    assert len(server.pushes) == waiting >= 2


def test_events_long_names_and_deep_stacks_arrive_as_the_server_wants_them(tmp_path, server):
    stacks = [Stack("a", event=1), ["f"] * 1000, ["g"] * 4000, "long" + "é" * 40_000]
    recording = make_recording(stacks, events=("cache-misses", "cache_misses", "cycles:u"))
    with pushing(tmp_path, server, {STARTED: recording}) as (store, results):
        wait_until(lambda: not store.outbox)
    assert results == {"ok": 1}
    pushed = gzip.decompress(server.pushes[0].profile)
    for text in (b"cache_misses_", b"cycles_u", b"long", b"[truncated: too deep]"):
        assert text in pushed


def test_a_stack_too_deep_for_the_server_keeps_its_leaf():
    stacks = [["root", *["f"] * depth, "leaf"] for depth in (997, 998, 3000)]
    profile = limits.within_limits(make_profile(stacks))
    for row, context, outermost, end in zip(
        rows_of(profile),
        profile.samples.contexts,
        ("root", "f", "f"),
        (End.ROOT, End.TOO_DEEP, End.TOO_DEEP),
        strict=True,
    ):
        names = [profile.locations[index].name for index in profile.stack(row.stack)]
        assert (len(names), names[0], names[-1]) == (999, "leaf", outermost)
        assert profile.contexts[context].end == end


@pytest.mark.parametrize(
    "opening, drop",
    [
        (b"HTTP/1.1 ", b" "),
        (b"", b"HTTP/1.1 100 Continue\r\n\r\n"),
        (b"HTTP/1.1 503 Busy\r\nX-Slow: ", b"x"),
        (b"HTTP/1.1 503 Busy\r\nContent-Length: 60000\r\n\r\n", b"x"),
        (b"HTTP/1.0 503 Busy\r\n\r\n", b"x"),
    ],
)
def test_a_server_that_drips_its_answer_is_cut_off(monkeypatch, opening, drop):
    monkeypatch.setattr(client, "_TIMEOUT_SECONDS", 0.1)

    def is_cut_off():
        with listener.accept()[0] as connection, suppress(ConnectionError):
            connection.sendall(opening)
            for _ in range(3000):
                connection.sendall(drop)
                time.sleep(0.01)
            return False
        return True

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor(1) as executor:
        cut_off = executor.submit(is_cut_off)
        url = "http://{}:{}".format(*listener.getsockname())
        with closing(client.Client(PushSettings(url))) as sender:
            assert sender.send(b"{}").result is client.Result.RETRY
        assert cut_off.result()


def test_a_connection_that_is_kept_alive_is_used_again(server, monkeypatch):
    monkeypatch.setattr(server.RequestHandlerClass, "protocol_version", "HTTP/1.1")
    server.down = 200
    with closing(client.Client(PushSettings(server.url))) as sender:
        sockets = set()
        for _ in range(3):
            assert sender.send(b"{}").result is client.Result.OK
            sockets.add(sender._connection.sock)
    assert len(sockets) == 1 and None not in sockets


def leave_windows_waiting(harness, server):
    """Returns how many, once the daemon has stopped and the server is back."""
    web = harness.create("web")
    server.down = 503
    start(harness, server)
    harness.run(2)
    wait_until(lambda: harness.daemon._pusher.warning.message)
    harness.stop()
    harness.xl.destroy(web)
    server.down = None
    return outbox_files(harness)


@pytest.mark.parametrize("read_only", [False, True])
def test_waiting_windows_follow_a_restart_into_a_new_directory(
    harness, server, monkeypatch, read_only
):
    waiting, old = leave_windows_waiting(harness, server), harness.directory
    busy = busy_windows(harness)

    def unlink(path, real=os.unlink):
        if read_only and path.is_relative_to(old):  # as under ProtectSystem=strict
            raise OSError(errno.EROFS, "Read-only file system")
        real(path)

    harness.directory = harness.folder / "elsewhere"
    with monkeypatch.context() as patch:
        patch.setattr(os, "unlink", unlink)
        patch.setattr(os, "link", link_within_a_file_system)
        for _ in range(2):
            start(harness, server)
            drain(harness)
            harness.stop()
    assert len({push.id for push in server.pushes}) == len(server.pushes) == busy >= 2
    assert len(list(old.glob("outbox/*"))) == (waiting if read_only else 0)


@pytest.mark.parametrize("owner", ["a running daemon", "another configuration"])
def test_the_outbox_of_another_daemon_is_left_alone(harness, server, owner):
    waiting, old = leave_windows_waiting(harness, server), harness.directory
    harness.directory = harness.folder / "elsewhere"
    if owner == "another configuration":
        harness.config = harness.folder / "other.toml"
    with closing(Store(old)) if owner == "a running daemon" else nullcontext():
        start(harness, server)
    assert (outbox_files(harness), len(list(old.glob("outbox/*")))) == (0, waiting)


def test_a_host_that_cannot_be_parsed_is_a_fault_in_the_configuration():
    with pytest.raises(ConfigError, match="not a valid name"):
        client.Client(PushSettings("http://\N{SNOWMAN}..invalid"))
