"""A pause must lose none of a guest's interrupts."""

import pytest

from tests.agent.targets.xen import runs
from tests.guests import C_SPLIT
from tests.waiting import wait_until


def rounds(lab, guest):
    key = f"/local/domain/{guest.id}/data/rounds"
    return int(lab.run("xenstore-read", key, check=False).stdout or 0)


@pytest.mark.long
def test_a_guest_that_lives_on_event_channels_keeps_going(lab):
    guest = lab.create_guest("c-events")
    wait_until(lambda: rounds(lab, guest))
    runs.record(lab, guest, "--freq", 999, until=runs.has_samples(10_000), step=3)
    after = rounds(lab, guest)
    wait_until(lambda: rounds(lab, guest) > after + 10)
    assert runs.functions(runs.report(lab)) >= set(C_SPLIT)
