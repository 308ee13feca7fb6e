"""Who may sample whom. The lab's dom0 has Yama, and its settings and users are ours to change."""

import pytest

from tests.agent.targets.process import builds

pytestmark = [pytest.mark.long, pytest.mark.xen("4.17")]

USER = ("setpriv", "--reuid=1000", "--regid=1000", "--clear-groups")
RECORD = ("unikprof-agent", "--format", "folded", "-o", "-")
SCOPE = "/proc/sys/kernel/yama/ptrace_scope"
PROGRAM = "/work/workloads"


@pytest.fixture
def scope(lab):
    before = lab.run("cat", SCOPE).stdout.strip()
    lab.put(builds.workloads(), PROGRAM)
    lab.run("chmod", "755", PROGRAM)
    yield lambda level: lab.shell(f"echo {level} > {SCOPE}")
    lab.shell(f"echo {before} > {SCOPE}")


def refusal(lab, *arguments):
    done = lab.run(*USER, *RECORD, *arguments, check=False)
    assert done.returncode == 1
    return done.stderr


def test_a_user_may_launch_but_not_attach_under_scope_1(lab, scope):
    scope(1)
    # It makes few system calls, each of which takes a traced command a millisecond under emulation.
    lab.put(builds.ocaml("ocaml4-split"), "/work/split")
    lab.run("chmod", "755", "/work/split")
    folded = lab.run(*USER, *RECORD, "--", "/work/split", "200").stdout
    assert ";Split.compress;Split.fill_table;" in folded
    own, roots = (lab.start(*who, PROGRAM, "sleepers", "1000") for who in (USER, ()))
    own.wait_for_output("asleep")
    assert "ptrace scope is 1" in refusal(lab, "--pid", str(own.pid))
    assert "another user (uid 0)" in refusal(lab, "--pid", str(roots.pid))


def test_a_user_may_not_even_launch_under_scope_2(lab, scope):
    scope(2)
    assert "ptrace scope is 2" in refusal(lab, "--", PROGRAM, "split", "1")
