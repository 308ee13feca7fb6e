import gzip
import io
import json

from agent.formats import Options, diff
from agent.profile.comparison import compare
from agent.recording.facts import BYTES
from tests.agent.recordings import Stack, make_profile, render


def heap(cached):
    stacks = [Stack("Web.cache;Hashtbl", weight=cached), Stack("Web.routes", weight=2**20)]
    return make_profile(stacks, events=(BYTES,), frequency=0)


def test_a_snapshot_has_sizes_and_says_nothing_of_sampling():
    profile = heap(3 * 2**20)
    text = render(profile, "text").decode()
    assert "Shares of bytes: 4.00 MiB\n" in text
    assert " 0.0%  75.0%        0 B    3.00 MiB  Web.cache (main.ml:10)\n" in text
    for shown in (text, render(profile, "svg").decode()):
        assert not any(word in shown for word in ("ampl", "Hz", "Split", "Run"))


def test_exports_of_a_snapshot_count_bytes():
    profile = heap(300)
    assert render(profile, "folded") == b"Web.cache;Hashtbl 300\nWeb.routes 1048576\n"
    assert json.loads(render(profile, "json"))["events"][0]["unit"] == "bytes"
    assert json.loads(render(profile, "speedscope"))["profiles"][0]["unit"] == "bytes"
    assert json.loads(render(profile, "firefox"))["threads"][0]["samples"]["weightType"] == "bytes"
    assert b"inuse_space" in gzip.decompress(render(profile, "pprof"))


def test_snapshots_are_compared_in_bytes_and_without_noise():
    comparison, stream = compare(heap(2**21), heap(2**21 + 8)), io.BytesIO()
    changed = [c.frame.name for c in comparison.changes if c.total.significant]
    assert changed == ["Hashtbl", "Web.cache"]
    diff.write_text(comparison, stream, Options())
    assert b"+8 B" in stream.getvalue() and b"noise" not in stream.getvalue()
