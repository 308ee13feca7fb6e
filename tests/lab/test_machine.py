from unittest import mock

import pytest

from tests.lab.machine import Machine

STUCK = "Timer\t initial_count = 4696939 current_count = 0\r\nISR\t (none)\r\nIRR\t 250 252 \r\n"
CALM = STUCK.replace("250 252 ", "(none)")


def nmis_after(folder, readings):
    machine, readings = Machine(folder), list(readings)
    with mock.patch.object(machine, "qmp", side_effect=[*readings, None]) as qmp:
        for _ in readings:
            machine.revive()
    return qmp.mock_calls.count(mock.call("inject-nmi"))


def test_a_cpu_that_ignores_its_interrupts_gets_an_nmi(tmp_path):
    with pytest.warns(UserWarning, match="lost an interrupt"):
        assert nmis_after(tmp_path, [CALM, STUCK, STUCK]) == 1


def test_one_that_is_idle_or_about_to_take_them_does_not(tmp_path):
    assert nmis_after(tmp_path, [CALM, CALM, STUCK, STUCK.replace("4696939", "864440")]) == 0
