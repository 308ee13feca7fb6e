"""Why a simulated guest ended: in `dump`, in a core file and in a recording."""

import io
import json
import subprocess

import pytest

from agent.base.units import SECOND
from agent.capture.source import Capture
from agent.capture.timer import TimerSource
from agent.cli.stack_dump import StackDump
from agent.profile.filters import Filters, apply_filters
from agent.profile.load import load_profile
from agent.profile.time_range import TimeSpec
from agent.recording.recorder import Recorder
from agent.targets.image_options import ImageOptions
from agent.targets.xen.death import find_death
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.subject import DomainSubject
from hypercall.domains import find_domain
from sim.host import SimulatedHost
from symbolize.death.exceptions import last_raised
from symbolize.ocaml.state import find_runtime
from tests import guests
from tests.agent.cli.conftest import agent as agent
from tests.agent.recordings import make_profile, render
from tests.agent.targets.core.cores import core_of, sections_of
from tests.agent.targets.xen.test_snapshot import open_source

BACKTRACE = [
    ("Uncaught.check_index", "uncaught.ml", 7),
    ("Uncaught.audit", "uncaught.ml", 10),
    ("Uncaught", "uncaught.ml", 16),
]


def ended(image, memory_mib=64):
    host = SimulatedHost(0)
    host.xl.create("web", image, memory_mib=memory_mib, preserve=True, speed=1000)
    host.sleep_until(SECOND)
    return host


def record(host, duration):
    virtual, stream = VirtualHost(host), io.BytesIO()
    subject = DomainSubject(virtual, find_domain(virtual.xen, "web"), ImageOptions())
    recorder = Recorder(stream, subject.header(99))
    TimerSource(virtual.runner, duration).run([Capture(subject, recorder, 99)], lambda: False)
    recorder.finish(lines=False)
    assert host.mappings == 0
    return stream.getvalue()


@pytest.mark.slow
@pytest.mark.parametrize("version", [4, 5])
def test_an_uncaught_exception_is_named_though_another_was_raised_since(version, tmp_path):
    stripped = tmp_path / "stripped.xen"
    image = guests.build(f"ocaml{version}-uncaught")
    subprocess.run(["strip", "-o", stripped, image], check=True)
    with open_source(ended(stripped)) as source:
        snapshot = source.glance()
        death, read = find_death(snapshot), snapshot.memory.read
        last = last_raised(find_runtime(snapshot.modules[0].image, read), read)
        text = "\n".join(StackDump.of_snapshot(snapshot).text(with_lines=False))
    assert death.words == "crashed on an uncaught exception (Uncaught.Corrupt_index)"
    assert list(death.backtrace) == BACKTRACE
    assert (last.name, last.backtrace[0].definition) == ("Not_found", "Stdlib.List.assoc")
    assert "Uncaught.audit  at uncaught.ml:10" in text and "private" not in text


def test_dump_reads_a_core_file_and_report_says_so(agent, tmp_path):
    image = guests.build("c-triple-fault")
    (tmp_path / "web.core").write_bytes(core_of(sections_of(ended(image, 3), "web")))
    dumped = agent("dump", "--core", "web.core", "--elf", image, "--lines").output
    assert dumped.startswith("web.core (core file)\nNote: The guest had not asked to end")
    assert "read_wild+0x0  at ./fault.c:" in dumped
    assert "dump --core web.core" in agent("report", "web.core").errors
    assert "give no domain" in agent("dump", "--core", "web.core", "-D", "web").errors


@pytest.mark.parametrize("preserve", [True, False])
def test_a_recording_ends_with_the_reason_and_what_is_left_of_the_stack(preserve):
    host = SimulatedHost(0)
    domain = host.xl.create("web", guests.build("c-split"), head_start=10**5, preserve=preserve)
    host.xl.at(SECOND // 3, lambda: host.xl.crash(domain))
    profile = load_profile([io.BytesIO(record(host, SECOND))])
    text, [death] = render(profile, "text").decode(), json.loads(render(profile, "json"))["deaths"]
    assert "'web' crashed" in text and ("Last stack" in text) == preserve
    callers = [frame["function"] for frame in death["stack"][1:]]
    assert callers == (["serve", "guest_main", "run_on_stack"] if preserve else [])
    before = apply_filters(profile, Filters(until=TimeSpec(profile.started + SECOND // 10)))
    assert b"crashed" not in render(before, "text")


@pytest.mark.parametrize(
    "fact", [None, 7, [], ["crashed", 1], ["crashed", "", [["f"]]], ["crashed", "", [], "x"]]
)
def test_a_malformed_death_is_left_out(fact):
    assert b"Ended" not in render(make_profile(["main"], facts=[("death", fact)]), "text")


def test_a_guests_words_stay_text():
    fact = ["crashed", "\x1b[2J", [], [["a\nb", "", 0]], "from a later release"]
    text = render(make_profile(["main"], facts=[("death", fact)]), "text")
    assert b"Ended" in text and b"\x1b" not in text and b"a\nb" not in text
