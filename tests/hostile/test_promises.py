"""Whatever a guest does to its promises, reading them soon gives addresses of code or an error."""

import struct
from random import Random

import pytest

from agent.capture.heap import ocaml_program
from agent.cli.snapshots import open_source
from agent.cli.target_options import TargetOptions
from symbolize.copied_memory import CopiedMemory
from symbolize.errors import ImageError
from symbolize.ocaml.heap.analysis import outside_collection
from symbolize.ocaml.lwt.promises import Promises
from symbolize.ocaml.lwt.sites import find_lwt
from symbolize.ocaml.lwt.tasks import find_tasks
from symbolize.unwind.end import End
from symbolize.words import Words
from tests.symbolize.lwt.waiting import Scenario, build, running

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MEMORY = 256 << 20


class Stuck:
    """A snapshot, and the addresses of the words near its tasks."""

    def __init__(self, program):
        self.program, self.lwt = program, find_lwt(program.runtime.image)
        self.words = Words(program.memory.read)
        tasks, _ = find_tasks(program, self.lwt, lambda share: None)
        self.waiter = next(task.address for task in tasks if "never_rel" in task.wait.name)
        blocks = {task.address for task in tasks}
        for _ in range(8):
            fields = (word for block in blocks for word in self.words.many(block, 6))
            blocks |= {
                word for word in fields if not word & 7 and word > program.runtime.statics.end
            }
        self.blocks = sorted(blocks)

    def memory(self, changes):
        def changed(address, size):
            if (original := self.program.memory.read(address, size)) is None:
                return None
            page = bytearray(original)
            for at, word in changes.items():
                if 0 <= at - address < size:
                    struct.pack_into("<Q", page, at - address, word)
            return bytes(page)

        return CopiedMemory(changed, MEMORY)

    def chain(self, promise, changes):
        promises = Promises(self.lwt, 0)
        promises.values.begin(self.memory(changes), 8192)
        return promises.chain(0, promise)


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    with running([build(5, Scenario.STUCK, tmp_path_factory.mktemp("stuck"))]) as process:
        process.stdout.readline()
        with open_source(TargetOptions(pid=process.pid)) as source:
            snapshot = source.take(outside_collection(ocaml_program(source.glance()).runtime))
            process.kill()
            return Stuck(ocaml_program(snapshot))


def test_a_list_of_waiters_that_contains_itself_is_marked(stuck):
    promise = stuck.words.at(stuck.waiter + 32)
    callbacks = stuck.words.at(stuck.words.at(promise))
    assert stuck.chain(promise, {})[1] == End.ROOT
    pair = {stuck.waiter - 8: 2 << 10, callbacks: stuck.waiter}

    for first, second in ((stuck.waiter, 1), (1, stuck.waiter)):
        cyclic = pair | {stuck.waiter: first, stuck.waiter + 8: second}
        assert stuck.chain(promise, cyclic) == ([], End.NO_WAITER)


@pytest.mark.parametrize("seeds", [range(3), pytest.param(range(3, 60), marks=pytest.mark.long)])
def test_damaged_promises_give_tasks_or_a_clear_error(stuck, seeds):
    for seed in seeds:
        random, changes = Random(seed), {}
        for block in random.choices(stuck.blocks, k=random.choice([3, 10, 40])):
            header = random.choice([0, 1, 2, 4, 2**50]) << 10 | random.choice(
                [0, 1, 2, 3, 247, 249]
            )
            word = random.choice([block, random.choice(stuck.blocks), 0, 1, 2**64 - 8, header])
            changes[block + 8 * random.randrange(4) - 8 * (word == header)] = word
        try:
            damaged = stuck.program._replace(memory=stuck.memory(changes))
            tasks, _ = find_tasks(damaged, stuck.lwt, lambda share: None)
        except ImageError:
            continue
        # Nothing but addresses of code may reach a recording.
        assert all(address in stuck.lwt.ocaml for task in tasks for address in task.stack), seed
