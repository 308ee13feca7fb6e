import io

from rich.console import Console

from agent.base.units import SECOND
from agent.cli.top_screen import Screen
from agent.recording.facts import Batch, Sample, Tally
from tests.agent.recordings import make_header


def printed(*batches):
    output = io.StringIO()
    screen = Screen(make_header(), 10 * SECOND, "self", Console(file=output, width=200))
    for batch in batches:
        screen.add(batch)
    return output.getvalue()


def test_nothing_is_printed_before_the_first_tick():
    assert printed(Batch([], Tally(2 * SECOND, missed_ticks=198))) == ""


def test_a_sentence_stands_in_for_an_empty_table():
    waiting = printed(Batch([], Tally(SECOND, ticks=1)))
    idle = printed(Batch([Sample(0, 0, SECOND, 0, True, 0, b"")], Tally(SECOND, ticks=1)))
    assert "Waiting for a sample" in waiting and "idle in every sample" in idle
    assert "Function" not in waiting + idle
