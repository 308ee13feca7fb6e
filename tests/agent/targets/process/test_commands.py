"""Launching and attaching: what passes through, and what is refused."""

import json
import os
import pty
import shlex
import signal
import subprocess
import sys

import pytest

from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import (
    AGENT,
    UNPRIVILEGED,
    agent_argv,
    prefix_for,
    run,
    started,
)

slow = pytest.mark.slow

_SHOW_STATE = """
import os
status = open("/proc/self/status").read().splitlines()
print([line for line in status if line.startswith(("SigBlk", "Cpus_allowed:", "Umask"))])
print(os.listdir("/proc/self/fd"), os.sched_getscheduler(0), os.nice(0), os.getpgrp())
for name in ("environ", "limits", "timerslack_ns"):
    print(open(f"/proc/self/{name}").read())
"""


def test_input_output_and_status_pass_through(tmp_path):
    script = "read line; echo got $line; echo complaint >&2; exit 7"
    done = run(tmp_path, agent_argv("--", "sh", "-c", script), input="words\n")
    assert (done.returncode, done.stdout) == (7, "got words\n")
    assert done.stderr.startswith("complaint\n")


@slow
def test_death_by_a_signal_becomes_our_status(tmp_path):
    done = run(tmp_path, agent_argv("--", "sh", "-c", "kill -KILL $$"))
    assert done.returncode == 128 + signal.SIGKILL


@slow
@pytest.mark.parametrize(
    "command",
    [[sys.executable, "-c", _SHOW_STATE], ["grep", "SigIgn", "/proc/self/status"]],
    ids=["state", "dispositions"],
)
def test_the_command_inherits_what_it_would_without_us(tmp_path, command):
    unusual = [
        "env",
        "-u",
        "LANG",
        "-u",
        "LC_ALL",
        "--ignore-signal=INT,CHLD",
        "--block-signal=USR2",
    ]
    with (tmp_path / "extra").open("w") as extra:
        plain, sampled = (
            run(tmp_path, ["prlimit", "--nofile=500:", *unusual, *argv], pass_fds=[extra.fileno()])
            for argv in (command, agent_argv("--", *command))
        )
    assert sampled.returncode == 0, sampled.stderr
    assert sampled.stdout == plain.stdout != ""


@slow
def test_each_signal_reaches_the_command_once(tmp_path):
    argv = agent_argv("--", builds.side_effects(), "echo")
    with started(tmp_path, argv, start_new_session=True) as agent:
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1):
            for send in (os.kill, os.killpg):
                send(agent.pid, number)
                assert int(agent.stdout.readline()) == number
        agent.terminate()
        assert agent.stdout.read() == f"{signal.SIGTERM:d}\n"
        assert agent.wait() == 0


@slow
def test_ctrl_c_reaches_the_command_once(tmp_path):
    keyboard, terminal = pty.openpty()
    argv = ["setsid", "--ctty", *agent_argv("--", builds.side_effects(), "echo")]
    with started(tmp_path, argv, stdin=terminal) as agent:
        os.write(keyboard, b"\x03")
        assert int(agent.stdout.readline()) == signal.SIGINT
        agent.terminate()
        assert agent.stdout.read() == f"{signal.SIGTERM:d}\n"
    os.close(keyboard)
    os.close(terminal)


@slow
def test_ctrl_c_ends_a_shell_loop_and_keeps_the_profile(tmp_path):
    agent = shlex.join(agent_argv("--", builds.side_effects(), "timeout", 1000))
    argv = ["env", "--default-signal=INT", "bash", "-c", f"for n in 1 2; do {agent}; done"]
    with started(tmp_path, argv, start_new_session=True, stderr=subprocess.PIPE) as shell:
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.stdout.readline() == ""
        assert shell.wait() == -signal.SIGINT
        assert "Recording: " in shell.stderr.read()


def refusal(folder, *arguments, prefix=()):
    done = run(folder, [*prefix, *agent_argv(*arguments)])
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


def test_a_missing_command_or_process_is_named(tmp_path):
    assert "no such command" in refusal(tmp_path, "--", "no-such-program")
    assert "no such process" in refusal(tmp_path, "--pid", 2**22 + 1)


@slow
def test_a_command_that_cannot_start_is_explained(tmp_path):
    script = tmp_path / "script"
    script.write_text("#!/no/such/shell\n")
    assert "not an executable file" in refusal(tmp_path, "--", script)
    script.chmod(0o755)
    message = refusal(tmp_path, "--", script)
    assert "interpreter or loader is missing" in message
    assert "runs on" not in message


@slow
def test_a_running_process_is_refused_where_it_cannot_be_sampled_unharmed(tmp_path):
    with started(tmp_path, [*UNPRIVILEGED, builds.side_effects(), "timeout", 1000]) as process:
        message = refusal(tmp_path, "--pid", process.pid, prefix=prefix_for("traced"))
    assert "kernel.perf_event_paranoid" in message
    assert not list(tmp_path.iterdir())


@slow
def test_a_command_is_not_run_if_its_recording_cannot_be_written(tmp_path):
    assert refusal(tmp_path, "-o", "missing/run.unikprof", "--", "touch", "ran")
    assert not (tmp_path / "ran").exists()


@slow
def test_another_tracer_is_named(tmp_path):
    traced = "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0); print(1, flush=True); input()"
    with started(tmp_path, [sys.executable, "-c", traced], stdin=subprocess.PIPE) as process:
        message = refusal(tmp_path, "--pid", process.pid)
        process.kill()
    assert f"another tracer has it (process {os.getpid()}," in message


@slow
def test_a_wrong_image_is_refused(tmp_path):
    with started(tmp_path, [builds.side_effects(), "timeout", 1000]) as process:
        message = refusal(tmp_path, "--pid", process.pid, "--elf", builds.loaded_image())
    assert "does not have the code of" in message


@slow
def test_a_commands_output_stays_out_of_our_data(tmp_path):
    done = run(tmp_path, [*AGENT, "-f", "json", "-o", "-", "--", "echo", "hi"])
    assert json.loads(done.stdout)["version"] == 1
    assert done.stderr.startswith("hi\n")
