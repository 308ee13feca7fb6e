import heapq
import os

import pytest

from agent.sampling.allowance import CpuAllowance
from agent.supervise.worker import SLICE


def cpu_shares(cpus, demands):
    """What each sampler gets, if it wants that share of a CPU whenever it works."""
    allowance, end = CpuAllowance(cpus), 1000 * SLICE
    turns = [(index * SLICE // len(demands), index) for index in range(len(demands))]
    used = [0] * len(demands)
    while turns[0][0] < end:
        started, index = heapq.heappop(turns)
        used[index] += (cpu_time := int(demands[index] * SLICE))
        heapq.heappush(turns, (max(started + SLICE, allowance.charge(started, cpu_time)), index))
    return [time / end for time in used]


@pytest.mark.parametrize(("cpus", "demands"), [(1, [0.6]), (1, [0.005] * 100), (4, [0.5] * 4)])
def test_samplers_that_fit_never_rest(cpus, demands):
    assert cpu_shares(cpus, demands) == pytest.approx(demands, rel=0.01)


@pytest.mark.parametrize(("cpus", "demands"), [(1, [1]), (1, [0.3] * 3), (2, [0.1] * 19)])
def test_together_they_leave_dom0_a_third(cpus, demands):
    assert sum(cpu_shares(cpus, demands)) == pytest.approx(cpus * 2 / 3, rel=0.01)


def test_one_sampler_leaves_a_third_of_its_own_cpu():
    assert cpu_shares(8, [1]) == pytest.approx([2 / 3], rel=0.01)


def test_an_overload_leaves_no_lasting_debt():
    allowance = CpuAllowance(1)
    assert max(allowance.charge(0, SLICE) for _ in range(100)) == 3 * SLICE
    assert allowance.charge(3 * SLICE, 0) == 3 * SLICE


def test_a_forked_sampler_spends_the_same_allowance():
    allowance = CpuAllowance(1)
    if (child := os.fork()) == 0:
        allowance.charge(0, 200)
        os._exit(0)
    os.waitpid(child, 0)
    assert allowance.charge(0, 200) == 600
