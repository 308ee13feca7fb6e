"""A stack that needs more than the kernel's copy keeps its share, however often it is missed."""

import os
from collections import Counter

from agent.targets.process.collector import Collector
from agent.targets.process.stack_reader import Stack
from agent.targets.process.tree import ProcessTree

PERIOD = 1000
SHALLOW, DEEP = Stack(b"shallow!", 0, False), Stack(b"deep....", 0, False)


def test_preempted_samples_stand_for_the_missed_ones():
    thread = os.getpid()
    tree = ProcessTree(thread, 0, None)
    member, collector = tree.add(thread, "program", []), Collector(tree, PERIOD, 0, 0)
    weights, unsampled = Counter(), 0
    for stretch, walked in enumerate([0, 2, 10], 1):
        for number in range(20):
            collector.add(0, member, thread, SHALLOW)
            if number < walked:
                collector.add(0, member, thread, DEEP, preempted=True)
            else:
                collector.miss(thread)
        collector.cpu_time += 40 * PERIOD
        batch = collector.take(stretch * 40 * PERIOD, last=stretch == 3).batch
        unsampled += batch.tally.unsampled_time
        for sample in batch.samples:
            weights[sample.stack] += sample.weight
    assert weights == {SHALLOW.frames: 60 * PERIOD, DEEP.frames: 60 * PERIOD}
    assert unsampled == 0
