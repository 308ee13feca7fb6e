"""Replays each stored fault. capture.py says what they are, and makes them."""

import pytest

from symbolize.unwind.end import End
from tests.symbolize.unwind.capture import FAULTS
from tests.symbolize.unwind.snapshot import Snapshot


@pytest.mark.parametrize("name", FAULTS)
def test_the_walk_gives_the_stored_frames(name):
    snapshot = Snapshot.load(name)
    assert snapshot.walk(snapshot.walker()) == (snapshot.expected(), End.ROOT)
