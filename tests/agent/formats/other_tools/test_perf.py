import io
import re
import shutil

import pytest

from agent.formats import FORMATS, Options
from agent.formats.perf.elf import Symbol, build_elf
from agent.formats.perf.pipe import PerfPipe
from agent.profile.rename import with_locations
from agent.recording.facts import Batch, Tally
from agent.recording.modules import Module
from symbolize.lookup import Names
from symbolize.names import GeneratedCode
from tests import guests
from tests.agent.formats.other_tools import examples as ex
from tests.agent.formats.other_tools.consumers import output_of
from tests.agent.recordings import (
    PERIOD,
    TEXT_START,
    XEN_START,
    FakeNames,
    Stack,
    make_header,
    make_profile,
    make_recording,
    render,
)

C_STACK = ("guest_main", "serve", "compress")
HOST = {"host_release": "6.1.0-40", "host_cpus": 8, "command_line": ("unikprof-agent", "-F", "99")}


class Pipe(io.BytesIO):
    def seekable(self):
        return False


def piped(profile, **options):
    pipe = Pipe()
    FORMATS["perf"].write(profile, pipe, Options(**options))
    return pipe.getvalue()


def rows(report):
    return [" ".join(line.split()) for line in report.splitlines()]


def generated(name, start, label=""):
    names = Names(None, generated=[GeneratedCode(name, start, 0x100)])
    return Module(label or "[generated]", start, start + 0x100, 0, names, None, label)


def test_a_file_has_every_sample_with_its_whole_stack(perf):
    perf.save(render(ex.varied_profile(), "perf"))
    assert perf.stacks() == ex.SHOWN


def test_a_pipe_has_them_too_with_the_idle_ones_on_request(perf):
    assert perf.stacks(content=piped(ex.varied_profile(), idle=True)) == ex.SHOWN_WITH_IDLE


def test_the_report_shares_out_time_by_weight(perf):
    profile = make_profile([Stack("main;quick", 30), Stack("main;slow", 10, 7 * PERIOD, thread=2)])
    perf.save(render(profile, "perf"))
    report = rows(perf("report", "--stdio", "--children", "-n", "-g", "none"))
    assert "100.00% 0.00% 0 web guest.xen [.] main" in report
    assert "70.00% 70.00% 10 web guest.xen [.] slow" in report
    by_cpu = rows(perf("report", "--stdio", "--no-children", "-g", "none", "--sort", "cpu,pid"))
    assert {"70.00% 002 10200007:web", "30.00% 000 10000007:web"} <= set(by_cpu)


@pytest.mark.parametrize("mode", ["file", "pipe"])
def test_the_header_describes_the_run(perf, mode):
    profile = ex.varied_profile(**HOST, host=ex.HOSTILE, notes=("The image differs.",))
    perf.save(render(profile, "perf"))
    content = piped(profile) if mode == "pipe" else None
    report = perf("report", "--stdio", "--header", "-g", "none", content=content)
    assert "\x1b" not in report
    assert {
        f"# hostname : {ex.HOSTILE_SHOWN}",
        "# os release : 6.1.0-40 on Xen 4.17.5",
        "# perf version : unikprof (simulated run); The image differs.",
        "# nrcpus online : 8",
        "# cmdline : unikprof-agent -F 99",
        "# Samples: 53 of event 'simulated-cpu-time'",
    } <= set(rows(report))


def test_each_event_has_its_own_samples(perf):
    stacks = [Stack("parse", 4, 1000), Stack("send", 3, 50, event=1)]
    profile = make_profile(stacks, events=("cycles", "cache-misses"))
    perf.save(render(profile, "perf"))
    expected = ["1000 cycles: 100010 parse"] * 4 + ["50 cache-misses: 100110 send"] * 3
    for content in (None, piped(profile)):
        assert rows(perf("script", "-G", "-F", "event,period,ip,sym", content=content)) == expected


def test_diff_matches_functions_across_builds(perf):
    perf.save(render(make_profile([Stack("parse", 8), Stack("send", 2)]), "perf"), "old.data")
    perf.save(render(make_profile([Stack("send", 5), Stack("parse", 5)]), "perf"), "new.data")
    difference = rows(perf("diff", "old.data", "new.data"))
    assert {"80.00% -30.00% guest.xen [.] parse", "20.00% +30.00% guest.xen [.] send"} <= set(
        difference
    )


def test_merged_runs_keep_their_own_names_at_shared_addresses_and_ids(perf):
    runs = make_recording(["old"]), make_recording(["new", "new"], name="db")
    nameless = ex.recording_of([], ex.batch_at([TEXT_START + 0x10], [0]), name="dns", id=0)
    perf.save(render(ex.profile_of(*runs, nameless), "perf"))
    report = rows(perf("report", "--stdio", "--no-children", "-g", "none", "-s", "comm,sym"))
    assert {"50.00% db [.] new", "25.00% web [.] old"} <= set(report)
    assert "25.00% dns [.] 0x0000000000100010" in report


@pytest.mark.parametrize(
    ("guest", "bias"), [("c-split", 0), ("pv-split", 0), ("c-split", 0x7F00_0000_0000)]
)
def test_annotate_shows_the_code_and_its_lines(perf, guest, bias):
    module = ex.module_of(guests.build(guest), bias)
    perf.save(
        render(ex.profile_of(ex.recording_of([module], ex.batch_in(module, C_STACK))), "perf")
    )
    assert perf.stacks() == {C_STACK: 10}
    listing = perf("annotate", "--stdio", "--print-line", "compress")
    assert re.search(r"100\.00 +: +\w+:\s+mov .*split\.c:\d+", listing)
    assert "imul" in listing


@pytest.mark.parametrize("stripped", [False, True])
def test_ocaml_has_our_names_whether_stripped_or_not(perf, tmp_path, stripped):
    kernel = shutil.copy(guests.build("ocaml5-split"), tmp_path / "vmlinuz")
    if stripped:
        output_of("strip", kernel)
    module, stack = ex.module_of(kernel), ("Split.compress_task", "Split.compress")
    perf.save(render(ex.profile_of(ex.recording_of([module], ex.batch_in(module, stack))), "perf"))
    assert perf.stacks() == {stack: 10}
    assert "inlined" not in perf("report", "--stdio")
    (image,) = tmp_path.glob("cache/unikprof/images/*/vmlinuz")
    listing = output_of("objdump", "--disassemble=Split.compress", image)
    assert re.search(r"call +\w+ <Split\.fill_table>", listing)


def test_a_rebuilt_image_lends_no_code_to_an_old_recording(perf, tmp_path):
    module = ex.module_of(shutil.copy(guests.build("c-split"), tmp_path / "kernel"))
    profile = ex.profile_of(ex.recording_of([module], ex.batch_in(module, C_STACK)))
    shutil.copy(guests.build("c-deep"), module.path)
    perf.save(render(profile, "perf"))
    assert perf.stacks() == {C_STACK: 10}
    (image,) = tmp_path.glob("cache/unikprof/images/*/kernel")
    assert "Disassembly" not in output_of("objdump", "-d", image)
    assert image.stat().st_mode & 0o777 == 0o600


def test_a_hostile_file_name_reaches_no_shell(perf, tmp_path):
    names = FakeNames(TEXT_START)
    batch = ex.batch_at([names.address_of("parse")], [0])
    recording = ex.recording_of([names.module(label='../-"$(touch x)"\n')], batch)
    perf.save(render(ex.profile_of(recording), "perf"))
    assert perf.stacks() == {("parse",): 1}
    assert [path.name for path in tmp_path.glob("cache/unikprof/images/*/t*")] == ["touch_x"]


def test_a_bundle_works_without_the_original_files(perf, tmp_path):
    module = ex.module_of(shutil.copy(guests.build("c-split"), tmp_path / "kernel"))
    recording = ex.recording_of([module], ex.batch_in(module, C_STACK), name="../x", simulated=True)
    (tmp_path / "run.tar.gz").write_bytes(render(ex.profile_of(recording), "bundle"))
    module.path.unlink()
    output_of("tar", "-xf", "run.tar.gz", cwd=tmp_path)
    folder = tmp_path / "x-20260101-000000"
    assert not (tmp_path / "cache").exists()
    assert "(simulated)" in (folder / "README").read_text()
    assert perf.stacks(folder=folder) == {C_STACK: 10}
    assert "imul" in perf("annotate", "--stdio", "compress", folder=folder)


def test_a_bundle_holds_the_same_samples(perf):
    (perf.folder / "out").mkdir()
    output_of("tar", "-xz", "-C", perf.folder / "out", input=render(ex.varied_profile(), "bundle"))
    assert perf.stacks(folder=next((perf.folder / "out").iterdir())) == ex.SHOWN


def test_live_samples_can_be_read_before_the_run_ends(perf):
    module, pipe = ex.module_of(guests.build("c-split")), Pipe()
    sink = PerfPipe(pipe, make_header(**HOST), [module, generated("do_iret", XEN_START, "[xen]")])
    sink.add(ex.batch_in(module, C_STACK))
    sink.add_facts("note", "text")
    assert perf.stacks(content=pipe.getvalue()) == {C_STACK: 10}
    busy, other = ex.batch_at([XEN_START], [20, 21]).samples
    sink.add(Batch([busy, other._replace(idle=True)], Tally(missed_ticks=4)))
    sink.finish()
    assert perf.stacks(content=pipe.getvalue()) == {C_STACK: 10, ("[xen]", "do_iret"): 1}
    report = rows(perf("report", "--stdio", "--header", content=pipe.getvalue()))
    assert {"# Total Lost Samples: 4", "# hostname : dom0"} <= set(report)


def test_a_live_module_overrides_only_from_then_on(perf):
    pipe = Pipe()
    sink = PerfPipe(pipe, make_header(kind="process"), [generated("first", 0x5000)])
    sink.add(ex.batch_at([0x5010], [0, 1, 5]))
    sink.add_module(generated("second", 0x5000))
    sink.add(ex.batch_at([0x5010], [4, 6]))
    sink.finish()
    names = [stack for _, stack in perf.samples(content=pipe.getvalue())]
    assert names == [("first",)] * 3 + [("second",)] * 2


def test_threads_have_their_own_names(perf):
    names, pipe = ("threads", {"9": "worker"}), Pipe()
    profile = make_profile([Stack("main", thread=n) for n in (7, 9)], facts=[names], kind="process")
    perf.save(render(profile, "perf"))
    sink = PerfPipe(pipe, make_header(kind="process"))
    sink.add_facts(*names)
    first, second = ex.batch_at([1], [0, 1]).samples
    sink.add(Batch([first._replace(thread=7), second._replace(thread=9)], Tally()))
    for content in (None, pipe.getvalue()):
        lines = rows(perf("script", "-F", "comm,pid,tid", content=content))
        assert [line for line in lines if "/" in line[:20]] == [
            "web 10000007/10000007",
            "worker 10000007/10000009",
        ]


def test_a_run_without_samples_is_still_a_perf_file(perf):
    perf.save(render(make_profile([]), "perf"))
    assert "# hostname : dom0" in perf("report", "--header-only")


def test_wild_sizes_keep_their_names(perf):
    profile = make_profile(["main;huge;leaf"])
    everywhere = profile.modules[0]._replace(start=0, end=2**64)
    locations = [
        each._replace(module=everywhere, function=each.function._replace(size=2**63))
        for each in profile.locations
    ]
    perf.save(render(with_locations(profile, locations), "perf"))
    assert perf.stacks() == {("main", "huge", "leaf"): 1}


def test_a_symbol_is_cut_around_those_inside_it_and_at_the_end_of_the_code(tmp_path):
    symbols = [Symbol(16, 32, "outer"), Symbol(24, 4, "inner"), Symbol(60, 2**63, "last")]
    elf = build_elf("code", range(16, 64), bytes(48), [*symbols, Symbol(99, 1, "beyond")])
    (tmp_path / "code").write_bytes(elf.content)
    assert output_of("nm", "-nP", "-td", tmp_path / "code").splitlines() == [
        "outer T 16 8",
        "inner T 24 4",
        "outer T 28 20",
        "last T 60 4",
    ]
