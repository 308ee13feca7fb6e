import contextlib
import io
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from agent.base.errors import AgentError
from agent.formats import lwt
from agent.profile.importers.lwt_trace import is_trace
from agent.profile.importers.lwt_trace.tasks import load_trace
from tests.agent.profile.importers import traces as t
from tests.agent.profile.importers.damage import damaged


@pytest.fixture(scope="module")
def render(tmp_path_factory):
    path = tmp_path_factory.mktemp("lwt") / "trace.ctf"

    def render(content, format_name="json", limit=None):
        path.write_bytes(content if isinstance(content, bytes) else t.packet(0, content))
        stream = io.BytesIO()
        lwt.check_format(path, format_name)
        lwt.write(load_trace(path), stream, format_name, limit)
        text = stream.getvalue().decode()
        return text if format_name == "text" else json.loads(text)

    return render


def tasks_of(report, *keys):
    return {task["id"]: tuple(task[key] for key in keys) for task in report["tasks"]}


def test_each_task_has_its_label_kind_lifetime_running_time_and_outcome(render):
    assert tasks_of(render(t.SERVER), "label", "kind", "lifetime_ns", "running_ns", "outcome") == {
        0: ("", "unknown", 100_000, 3_000, "unfinished"),
        1: ("read", "Task", 49_000, 0, "fulfilled"),
        2: ("handler", "Bind", 88_000, 5_000, "failed"),
        3: ("", "Task", 30_000, 1_000, "failed"),
    }


def test_the_parts_of_the_time_add_up_to_the_whole(render):
    spent = render(t.SERVER)["time_spent_ns"]
    assert spent == {"tasks": 9_000, "gc": 5_000, "waiting": 86_000, "between_tasks": 0}


def test_a_task_stops_running_when_it_is_resolved(render):
    events = [t.creates(0, -1, 1), t.reads(0, 1, -1), t.fulfills(10, 1, 1), t.switch(25, -1)]
    report = render(events)
    assert tasks_of(report, "running_ns") == {1: (10,)}
    assert report["time_spent_ns"]["between_tasks"] == 15


def test_a_signal_switches_tasks_and_a_failed_read_does_not(render):
    events = [t.switch(0, 1), t.try_read(5, 2, 3), t.signal(10, 2, 1), t.switch(13, -1)]
    assert tasks_of(render(events), "running_ns") == {1: (10,), 2: (3,)}


def test_a_long_loop_of_merges_ends_with_its_last_task(render):
    events = [t.creates(0, -1, 0)]
    for turn in range(1, 5000):
        events += [t.creates(turn, 0, turn), t.becomes(turn, turn - 1, turn)]
    tasks = tasks_of(render([*events, t.fulfills(6000, 0, 0)]), "lifetime_ns", "outcome")
    assert tasks == {turn: (6000 - turn, "fulfilled") for turn in range(5000)}


def test_merging_into_a_finished_task_ends_at_the_merge(render):
    events = [t.creates(0, -1, 1), t.creates(0, -1, 2), t.fulfills(5, -1, 2), t.becomes(9, 1, 2)]
    assert tasks_of(render(events), "lifetime_ns", "merged_into") == {1: (9, 2), 2: (5, None)}


def test_totals_take_lifetimes_only_from_tasks_seen_whole(render):
    events = [t.label(0, 9, "get")]
    for task, start in ((1, 0), (2, 10), (3, 20)):
        events += [t.creates(start, -1, task), t.label(start, task, "get")]
    events += [t.fulfills(30, -1, 1), t.fails(60, -1, 2, "Gone"), t.fulfills(900, -1, 9)]
    assert render(events)["labels"] == [
        {"label": "get", "tasks": 4, "failed": 1, "unfinished": 1, "running_ns": 0}
        | {"mean_lifetime_ns": 40, "max_lifetime_ns": 50}
    ]


def test_counters_are_set_and_increased(render):
    events = [t.increase(0, 0, 5, "a"), t.counter(1, 0, 100, "a"), t.increase(2, 0, -1, "a")]
    assert render(events)["counters"] == {"a": 99}


@pytest.mark.parametrize("first_number", [0, 65_524, 65_525, 65_526])
def test_a_wrapped_ring_is_read_oldest_first(render, first_number):
    events = []
    for task in range(50):
        events += [t.creates(task * 100, -1, task), t.fulfills(task * 100 + 30, -1, task)]
    report = render(t.ring(events, 256, first_number))
    assert "wrapped" in report["notes"][0]
    whole = [task for task in report["tasks"] if not task["lifetime_is_lower_bound"]]
    assert [task["id"] for task in whole] == list(range(36, 50))
    assert {task["lifetime_ns"] for task in whole} == {30}


def test_a_ring_with_room_left_has_nothing_missing(render):
    report = render(t.ring(t.SERVER, 300))
    assert (report["events"], report["notes"]) == (len(t.SERVER), [])


def test_the_text_marks_lower_bounds_merges_and_failures(render):
    events = [*t.SERVER, t.label(100_000, 0, "__should_resolve")]
    rows = [" ".join(line.split()) for line in render(events, "text").splitlines()]
    assert "0.005 5.0% garbage collection" in rows
    assert "2 0.002 0.088 0.005 Bind failed handler [merged into 3] [Timeout]" in rows
    assert "0 - >0.100 0.003 unknown unfinished [should have resolved]" in rows
    assert render(events, "text", limit=1).endswith("... and 3 more (--limit 0 shows all)\n")
    assert "more" not in render(events, "text", limit=0)


def test_the_text_fits_a_screen_also_through_a_pipe(render):
    events = [t.label(time, time, f"label {time}") for time in range(1, 200)]
    assert len(render(events, "text").splitlines()) < 45


def test_hostile_labels_stay_text(render):
    text = render([t.label(0, 1, b"a\n\x1b[2Jb\xff"), t.fails(1, 1, 1, "\x9b\r")], "text")
    assert r"a\n\x1b[2Jb\xff [\x9b\r]" in text


def test_damage_loses_only_the_rest_of_its_packet(render):
    broken = t.packet(0, [t.switch(0, 1), t.switch(1, 2)[:8] + b"\x63", t.switch(2, 3)])
    report = render(broken + b"junk" * 10 + t.packet(1, [t.switch(5, 4), t.switch(6, -1)])[:-20])
    assert report["events"] == 2
    assert [note.split(" at byte")[0] for note in report["notes"]] == [
        "The packet header",
        "The file is cut short in the packet",
        "The event",
        "The event",
    ]


def test_refusals_say_what_to_try(render):
    with pytest.raises(AgentError, match="holds no events"):
        render([])
    with pytest.raises(AgentError, match="text, json, perfetto"):
        render(t.SERVER, "pprof")


def test_traces_are_known_by_content(tmp_path):
    (tmp_path / "saved").write_bytes(t.packet(0, []))
    (tmp_path / "other.ctf").write_bytes(b"\xc1\x1f\xfc\xc1" + bytes(40))
    assert is_trace(tmp_path / "saved")
    assert not is_trace(tmp_path / "other.ctf")


def test_the_timeline_has_runs_lifetimes_collections_and_counters(render):
    events = render(t.SERVER, "perfetto")["traceEvents"]
    slices = [(e["name"], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert {("handler", 50, 3), ("GC", 53, 5), ("handler", 58, 2)} <= set(slices)
    assert sum(length for _, _, length in slices) == 100
    handler = [(e["ph"], e["ts"]) for e in events if e.get("id2") == {"local": "0x2"}]
    assert handler == [("b", 2), ("e", 90)]
    assert [e["args"] for e in events if e["ph"] == "C"] == [{"value": 1460}]


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(damaged(t.ring(t.SERVER, 160)), st.sampled_from(lwt.FORMATS))
def test_a_damaged_trace_gives_a_sound_report_or_a_clear_error(render, content, format_name):
    with contextlib.suppress(AgentError):
        render(content, format_name)
        report = render(content)
        assert min(report["time_spent_ns"].values()) >= 0
        assert all(0 <= task["running_ns"] <= task["lifetime_ns"] for task in report["tasks"])
