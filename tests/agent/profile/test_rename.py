import io

import pytest

from agent.profile.load import load_profile
from tests.agent.recordings import PERIOD, TEXT_START, Stack, make_recording, render

ADDRESS = TEXT_START + 0x10


@pytest.mark.parametrize("condensed", [False, True])
def test_late_names_apply_from_their_time_on_and_to_their_own_process(condensed, monkeypatch):
    monkeypatch.setattr("agent.profile.condense.MAX_ROWS", 10)
    rows = [
        [ADDRESS, 701 * PERIOD, "second", TEXT_START, 64, "app.js", 3],
        [ADDRESS, 103 * PERIOD, "first", TEXT_START, 64, "", 0],
        ["malformed"],
    ]
    jitted = make_recording([Stack("live", 1000)], [("generated", rows)], name="a", kind="process")
    other = make_recording([Stack("live", 1000)], name="b", kind="process")
    profile = load_profile([io.BytesIO(jitted), io.BytesIO(other)], condensed)
    assert sorted(render(profile, "folded").decode().splitlines()) == [
        "[process a];first 598000000",
        "[process a];live 103000000",
        "[process a];second 299000000",
        "[process b];live 1000000000",
    ]
