"""What the parent learns of a process's code before and between samplers."""

import os
import shutil
from contextlib import closing

import pytest

from agent.base.errors import AgentError
from agent.targets.image_options import ImageOptions
from agent.targets.process import subject
from agent.targets.process.images import Images
from agent.targets.process.jit_names import open_jitdump
from agent.targets.process.layout import Layout
from agent.targets.process.updates import FileChannel, FileId, ResolvedMapping
from tests.agent.targets.process import builds
from tests.agent.targets.process.runs import started


def test_more_libraries_than_a_socket_holds_can_be_prepared(tmp_path):
    folder = tmp_path.joinpath(*["x" * 250] * 14)
    folder.mkdir(parents=True)
    paths = [folder / f"{number}.so" for number in range(200)]
    for path in paths:
        shutil.copy(builds.plugin("alpha"), path)
    with closing(FileChannel()) as channel:
        channel.sender.settimeout(5)  # nobody else reads, so a full socket would block for ever
        Images(channel, None).prepare_files(paths)
        inodes = {file.path: os.fstat(descriptor).st_ino for file, descriptor in channel.receive()}
    assert inodes == {str(path): path.stat().st_ino for path in paths}


def test_a_process_that_exits_while_we_attach_is_said_to_have(tmp_path, monkeypatch):
    with started(tmp_path, [builds.side_effects(), "timeout", 1000]) as process:

        def exit_then_prepare(*arguments):
            process.kill()
            process.wait()
            return Images(*arguments)

        monkeypatch.setattr(subject, "Images", exit_then_prepare)
        with (
            pytest.raises(AgentError, match="it has exited"),
            subject.open_process(process.pid, (), ImageOptions(), idle=False),
        ):
            pass


def test_a_jitdump_in_a_container_is_not_mistaken_for_one_outside(tmp_path):
    outside, root = tmp_path / "jit-1.dump", tmp_path / "container"
    inside = root / outside.relative_to("/")
    inside.parent.mkdir(parents=True)
    outside.touch()
    assert open_jitdump(str(outside), root).path == outside, "once the process has ended"
    inside.touch()
    assert open_jitdump(str(outside), root).path == inside
    own_root = f"/proc/{os.getpid()}/root"
    assert open_jitdump(str(outside), own_root).path == outside, "it outlasts the process"


def test_an_image_keeps_its_first_place_and_no_other_code_shares_it():
    layout, one, other = Layout(), FileId("one"), FileId("other")
    assert layout.shift_of(ResolvedMapping(0x5000, 0x7000, "one", one, 0x4000)) == 0
    assert layout.shift_of(ResolvedMapping(0x2000, 0x4000, "one", one, 0x1000)) == 0x3000
    assert layout.shift_of(ResolvedMapping(0x6000, 0x8000, "other", other)) == 2**48
    assert layout.shift_of(ResolvedMapping(0x9000, 0xB000, "", pid=1)) == 0
    assert layout.shift_of(ResolvedMapping(0xA000, 0xC000, "", pid=1)) == 0
    assert layout.shift_of(ResolvedMapping(0xB000, 0xC000, "", pid=2)) == 2**48
    assert len(layout.new) == 5
