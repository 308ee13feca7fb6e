import io

from agent.base.units import MILLISECOND as MS
from agent.profile import summary
from agent.profile.filters import Filters, apply_filters
from agent.profile.load import load_profile
from agent.profile.time_range import parse_time
from agent.profile.unsampled import unsampled_by_slice
from agent.recording.facts import Batch, Sample, Tally
from agent.recording.recorder import Recorder
from tests.agent.recordings import Stack, make_header, make_recording


def late_start(batches=4, condensed=False):
    """The first tick is 400 ms after the header's start. Only odd batches miss any time."""
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(frequency=100))
    for batch in range(batches):
        times = (400 + 250 * batch + 10 * tick for tick in range(1, 26))
        samples = [Sample(time * MS, 0, 6 * MS, 0, False, 0, bytes(8)) for time in times]
        unsampled = batch % 2 * 100 * MS
        recorder.add(Batch(samples, Tally(250 * MS, 25, 0, 150 * MS + unsampled, unsampled)))
    recorder.finish()
    return load_profile([io.BytesIO(stream.getvalue())], condensed)


def test_a_range_agrees_with_itself():
    profile = apply_filters(late_start(), Filters(since=parse_time("625ms")))
    facts = dict(summary.describe(profile, verbose=True))
    assert facts["Run"] == facts["Filters"] and facts["Run"].startswith("375 ms")
    assert facts["Sampling"].startswith("38 samples at 101 Hz")
    assert facts["CPU time"].startswith("328 ms by Xen's count: 228 ms sampled and 100 ms unsa")


def test_guests_that_were_recorded_together_have_one_length_of_run():
    data = b"".join(make_recording([Stack("a", 500)], name=name) for name in ("web", "dns"))
    assert dict(summary.describe(load_profile([io.BytesIO(data)])))["Run"].startswith("500 ms")


def test_unsampled_time_is_placed_where_it_fell():
    profile = late_start()
    edges = [profile.started + 200 * MS * step for step in range(7)]
    assert unsampled_by_slice(profile, edges) == [t * MS for t in (0, 60, 40, 20, 80, 0)]


def test_a_condensed_profile_keeps_the_course_of_a_long_run():
    intervals = late_start(700, condensed=True).runs[0].intervals
    assert len(intervals) < 500 and max(each.end - each.start for each in intervals) < 2000 * MS
