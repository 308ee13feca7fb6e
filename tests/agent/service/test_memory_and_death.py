"""The daemon and `top` follow an OCaml guest's memory, and the daemon tells of its death."""

import pytest

from agent.profile.deaths import deaths
from agent.profile.memory.series import all_series
from tests import guests
from tests.agent.cli.conftest import agent as agent


@pytest.mark.slow
def test_the_metrics_are_the_last_reading_of_the_windows(harness):
    image = guests.build("ocaml5-split")
    domain = harness.create("web", image, memory_mib=64, head_start=3_000_000, speed=0.2)
    harness.start('window = "1s"')
    harness.run(3)
    harness.xl.pause(domain)
    harness.run(1)
    metrics = harness.metrics()
    harness.stop()
    [series] = all_series(harness.profile())
    last = series.readings[-1]
    assert len(harness.windows()) > 2 and len(series.readings) > 8
    assert metrics("memory_bytes", domain="web") == last.size == 64 << 20
    assert metrics("ocaml_heap_bytes", domain="web") == last.ocaml_heap > 0
    assert metrics("c_heap_bytes", domain="web") == last.c_heap > 0


@pytest.mark.slow
def test_top_has_a_line_for_memory(agent):
    shown = agent("top", "--simulate", "--elf", guests.build("ocaml4-split"), "-d", 1).output
    assert "OCaml heap " in shown and "in a guest of 64.0 MiB" in shown


def test_a_death_is_logged_and_stored(harness, caplog):
    domain = harness.create("web", guests.build("c-split"), head_start=100_000, preserve=True)
    harness.start()
    harness.run(1)
    harness.xl.crash(domain)
    harness.run(2)
    assert "< serve < guest_main < run_on_stack" in caplog.text
    [(_, _, death)] = deaths(harness.profile())
    assert (death.ending, death.stack[1].function) == ("crashed", "serve")
