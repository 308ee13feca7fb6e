"""Whatever happens to the agent, the guest runs on and the recording opens."""

import json
import signal

import pytest

from tests.agent.targets.xen import runs
from tests.waiting import wait_until


def send_signals(lab, mode, guest="c-deep"):
    domain = lab.create_guest(guest)
    module = "tests.agent.targets.xen.kills"
    result = lab.run("python3", "-m", module, domain.name, mode, timeout=550)
    print(result.stdout, result.stderr)
    return domain, json.loads(result.stdout)


def assert_runs(lab, domain):
    before = runs.cpu_time(lab, domain)
    wait_until(lambda: runs.cpu_time(lab, domain) > before)


def test_no_signal_in_the_pause_freezes_the_guest(lab):
    _, counts = send_signals(lab, "aimed")
    assert (counts["frozen"], counts["operator_undone"]) == (0, 0)
    assert counts["in_a_pause"] == counts["hits"] > 0


@pytest.mark.long
def test_nor_do_200_at_random_moments_hold_it_for_a_second(lab):
    _, counts = send_signals(lab, "random")
    assert (counts["frozen"], counts["operator_undone"], counts["hits"]) == (0, 0, 200)


@pytest.mark.xen("4.17")
def test_without_the_guardian_one_kill_freezes_it(lab):
    _, counts = send_signals(lab, "unguarded")
    assert counts["frozen"] == 1


@pytest.mark.parametrize(
    "mode", ["both-aimed", pytest.param("both-random", marks=pytest.mark.long)]
)
def test_recover_releases_the_guest_when_both_are_killed(lab, mode):
    _, counts = send_signals(lab, mode)
    assert (counts["frozen"], counts["operator_undone"], counts["claims_left"]) == (0, 0, 0)
    assert counts["released"] > 0


@pytest.mark.xen("4.20")
@pytest.mark.parametrize("remedy", [["recover"], ["--domain", "c-split", "-d", "1"]], ids=" ".join)
def test_recover_or_the_next_start_acts_on_a_frozen_guest(lab, remedy):
    domain, _ = send_signals(lab, "freeze", "c-split")
    assert domain.is_paused()
    said = lab.run("unikprof-agent", *remedy, check=False).stderr
    if f"xl unpause {domain.id}" in said:
        domain.unpause()
    else:
        assert "Released 'c-split'" in said
    assert not domain.is_paused()
    assert "Nothing needed" in lab.run("unikprof-agent", "recover").stderr


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_xl_pause_survives_a_stop_and_a_continue(lab):
    domain = lab.create_guest("c-split")
    agent = runs.start(lab, domain, "--freq", 1499)
    both = f"{agent.pid} $(cat /proc/{agent.pid}/task/*/children)"
    lab.shell(f"kill -STOP {both}; xl pause {domain.id}; sleep 1; kill -CONT {both}; sleep 1")
    runs.stop(agent)
    assert domain.is_paused()
    domain.unpause()
    assert not domain.is_paused()


@pytest.mark.xen("4.20")
def test_two_agents_and_recover_do_each_other_no_harm(lab):
    domain = lab.create_guest("c-split")
    agents = [runs.start(lab, domain, "-F", 499, output=f"/work/{n}.unikprof") for n in "ab"]
    assert "Nothing needed" in lab.run("unikprof-agent", "recover").stderr
    for agent, name in zip(agents, "ab", strict=True):
        runs.wait_for(lab, agent, runs.has_samples(101), f"/work/{name}.unikprof")
        runs.stop(agent)
    assert not domain.is_paused()
    for name in "ab":
        sampling = runs.report(lab, f"/work/{name}.unikprof")["sampling"]
        assert sampling["complete_stacks"] == sampling["busy_samples"] > 100


@pytest.mark.long
def test_after_sigkill_the_recording_lacks_at_most_its_last_second(lab):
    domain = lab.create_guest("c-split")
    agent = runs.start(lab, domain, "--freq", 499)
    killed_at = lab.shell(
        f"sleep 3; python3 -c 'import os, time; os.kill({agent.pid}, 9); print(time.time_ns())'"
    )
    report = runs.report(lab)
    assert int(killed_at.stdout) - report["started_ns"] - report["duration_ns"] < 1e9
    assert any("cut" in note for note in report["notes"])
    assert_runs(lab, domain)


@pytest.mark.long
@pytest.mark.xen("4.17")
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP], ids=lambda n: n.name)
def test_a_signal_ends_the_run_in_good_order(lab, number):
    domain = lab.create_guest("c-split")
    runs.stop(runs.start(lab, domain), number)
    # When the host holds QEMU up, even a lone guest waits for its CPU.
    assert [note for note in runs.report(lab)["notes"] if "competed" not in note] == []
    assert not domain.is_paused()


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_a_closed_pipe_ends_the_run(lab):
    domain = lab.create_guest("c-split")
    result = lab.shell("unikprof-agent --domain c-split -F 999 -o - | head -c 2000 | wc -c")
    assert (result.stdout.strip(), result.stderr) == ("2000", "")
    assert not domain.is_paused()


@pytest.mark.xen("4.20")
def test_a_full_disk_ends_the_run_and_keeps_what_fitted(lab):
    domain = lab.create_guest("c-split")
    lab.shell("mkdir /work/small && mount -t tmpfs -o size=8k none /work/small")
    try:
        path = "/work/small/run.unikprof"
        result = lab.run(*runs.command(domain, "-F", 999, output=path), check=False)
        assert result.returncode == 1
        assert "No space left" in result.stderr
        assert path in result.stderr
        assert "Traceback" not in result.stderr
        assert runs.report(lab, path)["samples"] > 100
    finally:
        lab.run("umount", "/work/small")
    assert not domain.is_paused()


@pytest.mark.parametrize(
    ("guest", "words"),
    [
        pytest.param("c-poweroff", "has shut down", marks=pytest.mark.long),
        pytest.param("c-crash", "has crashed", marks=pytest.mark.long),
        ("c-split", "was destroyed"),
    ],
)
def test_the_guests_end_saves_the_profile_and_leaves_no_zombie(lab, guest, words):
    domain = lab.create_guest(guest, paused=True)
    # The guests that end by themselves are brief, so they need the higher rate.
    agent = runs.start(lab, domain, "--freq", 249 if guest == "c-split" else 999)
    domain.unpause()
    if guest == "c-split":
        runs.wait_for(lab, agent, runs.has_samples(51))
        domain.destroy()
    assert f"'{guest}' {words}." in agent.finish().stderr
    domain.wait_until_gone()
    assert runs.report(lab)["samples"] > 50


@pytest.mark.long
@pytest.mark.xen("4.17")
def test_a_stopped_agent_does_not_keep_a_zombie(lab):
    domain = lab.create_guest("c-split")
    agent = runs.start(lab, domain, "--freq", 999)
    runs.wait_for(lab, agent, runs.has_samples(1))
    agent.send_signal(signal.SIGSTOP)
    domain.destroy()
    domain.wait_until_gone()
    agent.send_signal(signal.SIGCONT)
    assert "was destroyed" in agent.finish().stderr
