"""A process's profile is true, whatever its code and threads do."""

import os
import shutil
from pathlib import Path

import pytest

from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import (
    AGENT,
    UNPRIVILEGED,
    attaches,
    either_way,
    eventually,
    holds,
    prefix_for,
    record,
    run,
    started,
)
from tests.guests import GUESTS
from tests.guests.catalogue import C_SPLIT

slow = pytest.mark.slow
# Enough that chance is well inside the tolerance for a share.
FAST = 4999


def record_workload(folder, name, seconds, *arguments, options=(), **how):
    return record(folder, *options, "--", builds.workloads(), name, seconds, *arguments, **how)


def about(seconds):
    return pytest.approx(seconds, rel=0.4)


def test_stacks_reach_the_root_through_the_plt_and_the_vdso(tmp_path):
    stacks = record_workload(tmp_path, "stubs", 0.2, frequency=FAST, prefix=UNPRIVILEGED)
    assert stacks.share("_start", "main", "stubs") > 0.9
    assert stacks.seconds("main", "stubs", "labs@plt") > 0
    modules = {location.module.name for location in stacks.profile.locations}
    assert {"workloads", "libc.so.6", "[vdso]"} <= modules
    assert stacks.complete_share > 0.99


def test_libraries_that_take_turns_at_one_address_keep_their_names(tmp_path):
    stacks = record_workload(
        tmp_path, "plugins", 0.1, builds.plugin("alpha"), builds.plugin("omega")
    )
    alpha, omega = (m for m in stacks.profile.modules if m.name in ("alpha.so", "omega.so"))
    assert alpha.start % 2**48 == omega.start % 2**48
    for worker in ("alpha", "omega"):
        assert stacks.seconds("main", "plugins", "run_plugin", worker) == about(0.1)


@slow
def test_each_worker_in_c_is_found_under_its_callers(tmp_path):
    stacks = record_workload(tmp_path, "split", 0.2, frequency=FAST)
    assert all(stacks.seconds("_start", "main", "split", function) > 0 for function in C_SPLIT)


@slow
@pytest.mark.parametrize("name", ["ocaml4-split", "ocaml5-split"])
def test_each_worker_in_ocaml_is_found_under_the_root(tmp_path, name):
    # The work must outlast the reading of its image, which a loader maps only after the launch.
    stacks = record(tmp_path, "--", *builds.ocaml_argv(name), 2000, frequency=FAST)
    assert all(stacks.seconds("_start", function) > 0 for function in GUESTS[name].split)


@pytest.mark.long
def test_a_known_split_of_c(tmp_path):
    stacks = record_workload(tmp_path, "split", 3, frequency=FAST)
    for function, share in C_SPLIT.items():
        assert stacks.share("main", function) == pytest.approx(share, abs=0.02)
    assert stacks.profile.tally.cpu_time / 1e9 == pytest.approx(3, rel=0.02)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ocaml4-split", "ocaml5-split"])
def test_a_known_split_of_ocaml(tmp_path, name):
    stacks = record(tmp_path, "--", *builds.ocaml_argv(name), 2500, frequency=FAST)
    for function, share in GUESTS[name].split.items():
        assert stacks.share(function) == pytest.approx(share, abs=0.02)


@pytest.mark.long
def test_a_known_split_of_ocaml_beside_a_busy_process(tmp_path):
    """The other's ticks wake a thread of ours too, which must not cost this one its walks."""
    with started(tmp_path, [builds.workloads(), "endless_generated", 1000]):
        stacks = record(tmp_path, "--", *builds.ocaml_argv("ocaml5-split"), 2500, frequency=FAST)
    for function, share in GUESTS["ocaml5-split"].split.items():
        assert stacks.share(function) == pytest.approx(share, abs=0.02)


@pytest.mark.long
@pytest.mark.parametrize("name", ["ocaml4-torture", "ocaml5-torture"])
@either_way
def test_ocaml_stacks_are_complete(tmp_path, name, way):
    stacks = record(
        tmp_path, "--", *builds.ocaml_argv(name), 250_000, frequency=FAST, prefix=prefix_for(way)
    )
    assert stacks.complete_share >= 0.999, stacks.incomplete


@slow
def test_a_signal_frame_leads_back_from_another_stack(tmp_path):
    stacks = record_workload(tmp_path, "handler", 0.1)
    assert stacks.share("_start", "main", "handler", "in_handler") > 0.9


@slow
def test_a_stack_of_many_pages(tmp_path):
    stacks = record_workload(tmp_path, "deep", 0.1)
    assert stacks.share("_start", "deep", *["descend"] * 1001) > 0.9


@slow
def test_a_thread_keeps_its_time_while_others_come_and_go(tmp_path):
    assert record_workload(tmp_path, "threads", 0.2).seconds("long_lived") == about(0.2)


@slow
@attaches
def test_a_thread_that_outlasts_its_first_batch_is_named(tmp_path):
    with started(tmp_path, [builds.workloads(), "threads", 1000]) as process:
        stacks = record(tmp_path, "--pid", process.pid, "--duration", 0.3)
    assert any("worker" in names.values() for names in stacks.profile.facts("threads"))


@pytest.mark.long
def test_threads_that_live_for_less_than_a_tick_get_their_time(tmp_path):
    stacks = record_workload(tmp_path, "threads", 0.5)
    assert stacks.seconds("long_lived") == about(0.5)
    # On a full machine our ticks give the CPU away, so such a thread tends to run between two.
    # Its time must then still show, as unsampled.
    assert 0.1 < stacks.seconds("short_lived") < 0.6
    assert stacks.profile.tally.cpu_time / 1e9 > 0.9


@slow
def test_a_process_outlives_its_first_thread(tmp_path):
    assert record_workload(tmp_path, "orphan", 0.2).seconds("long_lived") == about(0.2)


@slow
def test_time_in_the_kernel_goes_to_the_function_that_called_it(tmp_path):
    assert record_workload(tmp_path, "in_kernel", 0.2).seconds("main", "in_kernel", "mmap") > 0


@pytest.mark.long
@either_way
def test_a_long_system_call_counts_for_all_its_ticks(tmp_path, way):
    stacks = record_workload(tmp_path, "long_calls", 0.5, prefix=prefix_for(way))
    assert stacks.share("in_kernel") == pytest.approx(0.5, abs=0.1)


@pytest.mark.long
def test_a_quick_system_call_is_not_charged_with_the_work_after_it(tmp_path):
    stacks = record_workload(tmp_path, "in_user", 1, frequency=FAST)
    assert stacks.share("clock_gettime") < 0.06


@slow
@pytest.mark.parametrize("how", ["exec", "exec_in_thread"])
@either_way
def test_exec_into_another_program_at_the_same_addresses(tmp_path, how, way):
    first, second = builds.workloads("-no-pie"), builds.workloads("-no-pie", "-O1")
    stacks = record(tmp_path, "--", first, how, 0.3, second, "handler", 0.3, prefix=prefix_for(way))
    assert stacks.seconds("before_exec") == about(0.3)
    assert stacks.seconds("main", "handler", "in_handler") == about(0.3)


@slow
@pytest.mark.parametrize("prefix", [(), UNPRIVILEGED], ids=["as is", "unprivileged"])
@attaches
def test_a_program_rebuilt_and_a_library_deleted_since_the_start(tmp_path, prefix):
    program = Path(shutil.copy(builds.workloads(), tmp_path))
    library = Path(shutil.copy(builds.plugin("alpha"), tmp_path))
    with started(tmp_path, [*prefix, program, "endless_plugin", 1000, library]) as process:
        library.unlink()
        program.unlink()
        shutil.copy(builds.side_effects(), program)
        stacks = record(tmp_path, "--pid", process.pid, "-d", 0.5, prefix=prefix)
    assert stacks.share("_start", "main", "endless_plugin") == 1
    explained = any("was deleted" in note for note in stacks.profile.notes)
    assert explained == (bool(prefix) or os.geteuid() != 0)
    assert stacks.share("run_plugin", "alpha") == (0 if explained else 1)


@slow
def test_an_image_that_a_loader_mapped(tmp_path):
    image = builds.loaded_image()
    stacks = record_workload(tmp_path, "loader", 0.1, image, options=["--elf", image])
    assert stacks.share("unikernel_start", "unikernel_work") > 0.8
    assert not any("does not have the code" in note for note in stacks.profile.notes)
    stacks = record_workload(tmp_path, "split", 0.02, options=["--elf", image])
    assert any("does not have the code" in note for note in stacks.profile.notes)


@slow
def test_a_perf_map_is_picked_up(tmp_path):
    stacks = record_workload(tmp_path, "perf_map", 0.1)
    Path(f"/tmp/perf-{stacks.profile.header.id}.map").unlink()
    assert stacks.share("main", "run_generated", "jitted countdown") > 0.8


@slow
def test_a_jitdump_written_at_the_exit_names_each_function_in_its_time(tmp_path):
    stacks = record_workload(tmp_path, "jitdump", 0.3)
    for function in ("first_jitted", "second_jitted"):
        assert stacks.seconds("main", "run_generated", function) == about(0.3)


@slow
def test_sleeping_threads_are_sampled_only_on_request(tmp_path):
    sleepers = [("in_epoll", "epoll_wait"), ("in_pause", "pause")]
    stacks = record_workload(tmp_path, "sleepers", 0.2)
    assert not any(stacks.idle)
    stacks = record_workload(tmp_path, "sleepers", 0.2, options=["--idle"])
    for path in sleepers:
        assert any(holds(stack, path) and stack[0] != path[0] for stack in stacks.idle)
    assert not any("in_pause" in stack for stack in stacks.incomplete)


def test_dump_shows_every_thread(tmp_path):
    with started(tmp_path, [builds.workloads(), "sleepers", 1000]) as process:
        states = list(Path(f"/proc/{process.pid}/task").glob("*/stat"))
        eventually(lambda: sum(") S " in state.read_text() for state in states) == 2)
        output = run(tmp_path, [*AGENT, "dump", "--pid", process.pid]).stdout
    assert all(f" {name}+0x" in output for name in ("in_epoll", "in_pause", "in_user"))
    assert "truncated" not in output


@slow
@either_way
def test_children_with_different_code_at_the_same_addresses_are_followed(tmp_path, way):
    first, second = builds.workloads("-no-pie"), builds.workloads("-no-pie", "-O1")
    script = f"{first} split 0.5 & {second} handler 0.5; wait"
    stacks = record(tmp_path, "--", "sh", "-c", script, prefix=prefix_for(way))
    assert stacks.seconds("_start", "main", "split") == about(0.5)
    assert stacks.seconds("_start", "main", "handler", "in_handler") == about(0.5)


@slow
@attaches
def test_the_children_of_a_running_process_are_sampled(tmp_path):
    script = f"trap 'kill $!' TERM; {builds.workloads()} sleepers 1000 & wait"
    with started(tmp_path, ["sh", "-c", script]) as shell:
        stacks = record(tmp_path, "--pid", shell.pid, "--duration", 0.3)
    assert stacks.share("_start", "main", "sleepers", "in_user") == 1


@slow
@either_way
def test_a_program_that_execs_often_is_sampled_with_each_image_recorded_once(tmp_path, way):
    stacks = record_workload(tmp_path, "exec_often", 0.3, prefix=prefix_for(way))
    assert stacks.share("_start", "main", "exec_often") > 0.3
    paths = [module.path for module in stacks.profile.modules]
    assert len(paths) == len(set(paths))


@slow
@attaches
def test_text_that_was_moved_to_anonymous_pages_keeps_its_names(tmp_path):
    with started(tmp_path, [builds.workloads(), "moved_text", 1000]) as process:
        stacks = record(tmp_path, "--pid", process.pid, "--duration", 0.3)
    assert stacks.share("_start", "main", "moved_text", "split") == 1


@slow
def test_a_process_that_comes_to_forbid_tracing_runs_on_and_keeps_its_profile(tmp_path):
    stacks = record_workload(tmp_path, "forbid_tracing", 0.2, prefix=UNPRIVILEGED)
    assert stacks.seconds("in_user") == about(0.2)
    assert any("become impossible to trace" in note for note in stacks.profile.notes)
