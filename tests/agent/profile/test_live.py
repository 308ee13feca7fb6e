from agent.profile.live import LiveTotals
from agent.recording.facts import Sample
from symbolize.unwind.end import End
from tests.agent.recordings import PERIOD, TEXT_START, FakeNames, make_batch, pack_stack


def test_a_long_span_overshoots_by_at_most_a_hundredth():
    names = FakeNames(TEXT_START)
    live = LiveTotals([names.module()], span=1000 * PERIOD)
    for name, batches in (("old", 500), ("new", 1015)):
        sample = Sample(0, 0, PERIOD, 0, False, End.ROOT, pack_stack([names.address_of(name)]))
        for _ in range(batches):
            live.add(make_batch([sample]))
    [entry] = live.entries()
    assert entry.frame.name == "new"
    assert 1000 <= entry.self_samples == live.tally.ticks <= 1010
