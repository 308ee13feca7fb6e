import pytest

from agent.base.units import SECOND
from agent.profile.advice import unsampled_advice, usual_rate
from agent.recording.facts import Header, Tally

GUEST = Header("web", "domain", 1, 0, frequency=999)


@pytest.mark.parametrize(("highest", "rate"), [(0.7, 9), (48, 19), (297, 199), (999, 999)])
def test_a_suggested_rate_is_one_that_a_person_would_type(highest, rate):
    assert usual_rate(highest) == rate


@pytest.mark.parametrize(
    ("ticks", "cpu_time", "words"),
    [
        (3000, SECOND, "70.0% of the ticks were missed. To see more, try --freq 199, or give dom0"),
        (9400, SECOND, "bursts that ended before they were seen"),
        (9400, SECOND // 100, "record longer"),
    ],
)
def test_much_unsampled_time_gets_a_cause_and_a_remedy(ticks, cpu_time, words):
    tally = Tally(10 * SECOND, ticks, 10_000 - ticks, cpu_time, cpu_time * 65 // 100)
    advice = unsampled_advice(GUEST, tally)
    assert advice.startswith("65.0% of the CPU time has no sample")
    assert words in advice


def test_a_little_unsampled_time_gets_no_advice():
    assert unsampled_advice(GUEST, Tally(SECOND, 500, 500, SECOND, SECOND // 5)) is None
