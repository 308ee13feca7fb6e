"""Stacks that go on into a process of the crafted kernel."""

import shutil

import pytest

from symbolize.linux.images import open_in
from symbolize.unwind.end import End
from tests.symbolize.linux.crafted import Linux, walk
from tests.symbolize.linux.processes import (
    KERNEL_FRAMES,
    LOADED,
    USER_FRAMES,
    USER_STACK,
    in_system_call,
    start_program,
)

CUT = "[truncated: user stack]"
EH_FRAME_PAGE, LAST_PAGE = 2, 3


@pytest.mark.parametrize("version", [(5, 10), (6, 12)], ids=["red-black tree", "maple tree"])
def test_a_system_call_leads_into_a_file_from_the_page_cache(program, version):
    guest = Linux(version)
    registers = start_program(guest, program)
    guest.map_code(LOADED + (1 << 20), 4096)
    system = guest.attach()
    found = walk(system, in_system_call(guest, registers))
    assert found == (["worker", *USER_FRAMES, *KERNEL_FRAMES], End.ROOT)
    assert (str(system.modules[-1].path), system.files.notes) == ("guest:/usr/bin/app", set())


def test_user_mode_is_read_through_the_kernels_half_of_isolated_page_tables(program):
    guest = Linux()
    context = guest.stopped_at(**start_program(guest, program), cr3=guest.root + 1 << 12)
    assert walk(guest.attach(), context) == (["worker", *USER_FRAMES], End.ROOT)


@pytest.mark.parametrize(
    "members",
    [("task", "task_struct", {"in_execve": 8}), ("mm", "mm_struct", {"pgd": USER_STACK})],
    ids=["execve", "switch of tasks"],
)
def test_registers_are_not_read_against_another_programs_memory(program, members):
    guest = Linux()
    registers = start_program(guest, program)
    guest.set(getattr(guest, members[0]), members[1], **members[2])
    found = walk(guest.attach(), in_system_call(guest, registers))
    assert found == (["worker", CUT, *KERNEL_FRAMES], End.ROOT)


def test_generated_code_and_unmapped_code_are_labelled():
    guest = Linux()
    guest.map_code(LOADED, 4096)
    system = guest.attach()
    leaves = [walk(system, guest.stopped_at(rip))[0] for rip in (LOADED, LOADED + 4096)]
    assert leaves == [["worker", CUT, "[jit]"], ["worker", CUT, "[user code]"]]


def test_a_file_that_cannot_be_read_is_still_named(program):
    guest = Linux()
    context = guest.stopped_at(**start_program(guest, program, missing=[LAST_PAGE]))
    system = guest.attach()
    assert walk(system, context) == (["worker", CUT, "[app]"], End.ROOT)
    assert ["--sysroot" in note for note in system.files.notes] == [True]


def test_a_section_with_a_hole_is_left_out(program):
    guest = Linux()
    context = guest.stopped_at(**start_program(guest, program, missing=[EH_FRAME_PAGE]))
    system = guest.attach()
    assert walk(system, context)[0] == ["worker", CUT, "request"]
    assert not system.modules[-1].image.has_section(".eh_frame")


@pytest.mark.parametrize("same", [True, False])
def test_the_sysroot_gives_a_file_only_if_memory_agrees(program, tmp_path, same):
    guest = Linux()
    context = guest.stopped_at(**start_program(guest, program, "/app", [EH_FRAME_PAGE, LAST_PAGE]))
    content = program.read_bytes()
    (tmp_path / "app").write_bytes(content if same else content.replace(b"\x0f\x05", b"\x90\x90"))
    found, _ = walk(guest.attach(sysroot=tmp_path), context)
    assert found == ["worker", *(USER_FRAMES if same else [CUT, "[app]"])]


def test_no_name_leads_out_of_the_sysroot(program, tmp_path):
    root = tmp_path / "root"
    root.mkdir()
    for folder in (tmp_path, root):
        shutil.copy(program, folder / "app")
    (root / "up").symlink_to("..")
    (root / "absolute").symlink_to(tmp_path / "app")
    (root / "inside").symlink_to("app")
    outside = [b"/../app", b"/up/app", b"/absolute", b"/" + bytes(tmp_path / "app"), b"app", b"/"]
    assert [open_in(root, path) for path in outside] == [None] * len(outside)
    assert open_in(root, b"/inside").size == program.stat().st_size
