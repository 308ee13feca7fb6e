import pytest

from agent.base.errors import AgentError
from agent.profile.importers.jitdump import name_jitted
from tests.agent.formats.other_tools import examples as ex
from tests.agent.profile.importers import jitdumps as j
from tests.agent.recordings import make_batch, make_recording, render
from tests.agent.rows import rows_of

# With the run starting at time 50 of the dump's clock.
MOMENTS = [(0, j.FIRST + 8), (60, j.FIRST + 8), (260, j.SECOND + 31), (360, j.FIRST + 8)]


@pytest.fixture
def dump(tmp_path):
    (tmp_path / "jit-7.dump").write_bytes(j.HISTORY)
    return tmp_path / "jit-7.dump"


def run(**header):
    samples = [ex.batch_at([at], [0]).samples[0]._replace(time=time) for time, at in MOMENTS]
    return ex.profile_of(ex.recording_of([], make_batch(samples), kind="process", **header))


def leaves(profile):
    found = (profile.locations[profile.stack(row.stack)[0]] for row in rows_of(profile))
    return [tuple(location.lines[0]) if location.lines else location.name for location in found]


def test_samples_get_the_names_and_lines_of_their_time(dump):
    assert leaves(name_jitted(run(started_monotonic=50), dump)) == [
        hex(j.FIRST + 8),
        ("parse", "app.js", 4),
        ("parse", "lib.js", 70),
        "render",
    ]


def test_without_a_shared_clock_a_reused_address_stays_nameless(dump):
    nameless = hex(j.FIRST + 8)
    assert leaves(name_jitted(run(), dump)) == [nameless] * 2 + [("parse", "lib.js", 70), nameless]


def test_one_dump_cannot_name_several_programs(dump):
    with pytest.raises(AgentError, match="several"):
        name_jitted(ex.profile_of(make_recording(["a"]), make_recording(["a"], name="db")), dump)


def test_perf_names_and_disassembles_jitted_code(perf, dump):
    perf.save(render(name_jitted(run(started_monotonic=50), dump), "perf"))
    names = [stack[0] for _, stack in perf.samples()]
    assert names == ["[unknown]", "parse", "parse", "render"]
    assert perf("annotate", "--stdio", "render").count("hlt") == 15
