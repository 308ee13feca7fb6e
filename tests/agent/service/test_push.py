"""What is pushed, and what becomes of each answer."""

import base64
import gzip
import itertools
import os
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from agent.base.errors import AgentError
from agent.base.units import SECOND
from agent.service.config.settings import ConfigError, PushSettings
from agent.service.push import client, limits, parts, pusher
from agent.service.push.outbox import MAX_AGE
from symbolize.unwind.end import End
from tests.agent.recordings import STARTED, Stack, make_profile, make_recording
from tests.agent.rows import rows_of
from tests.agent.service.pushing import drain, outbox_files, push_config, pushing, start
from tests.agent.service.pyroscope import Pyroscope
from tests.waiting import wait_until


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


def test_a_host_that_cannot_be_parsed_is_a_fault_in_the_configuration():
    with pytest.raises(ConfigError, match="not a valid name"):
        client.Client(PushSettings("http://\N{SNOWMAN}..invalid"))
