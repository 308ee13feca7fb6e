"""Profiles that every format is held to."""

import io
from collections import Counter

from agent.profile.load import load_profile
from agent.recording.facts import Sample
from agent.recording.modules import Module
from agent.recording.recorder import Recorder
from symbolize.image import open_image
from symbolize.lookup import Names
from symbolize.unwind.end import End
from tests.agent.recordings import PERIOD, Stack, make_batch, make_header, make_profile, pack_stack

HOSTILE = "</script><b>&;\n\x1b[2J$(id) (in x) \\xff"
HOSTILE_SHOWN = r"</script><b>&;\n\x1b[2J$(id) (in x) \xff"
DEEP = ("main", *(f"level{depth % 7}" for depth in range(1999)))

# On vCPU 0 but for `slow`, whose samples weigh three times as much.
STACKS = [
    Stack("main;Web.serve;parse", 30),
    Stack("main;slow", 10, weight=3 * PERIOD, thread=1),
    Stack(["main", HOSTILE], 7),
    Stack("xen:do_softirq", 2),
    Stack("lost", 3, end=End.NO_RULE),
    Stack(list(DEEP)),
    Stack("", 5, idle=True),
]
SHOWN = Counter(
    {
        ("main", "Web.serve", "parse"): 30,
        ("main", "slow"): 10,
        ("main", HOSTILE_SHOWN): 7,
        ("[xen]", "do_softirq"): 2,
        ("[truncated: no unwind information]", "lost"): 3,
        DEEP: 1,
    }
)
SHOWN_WITH_IDLE = SHOWN + Counter({("[idle]",): 5})


def varied_profile(**header):
    return make_profile(STACKS, **{"name": HOSTILE, "simulated": True} | header)


def module_of(path, bias=0):
    image = open_image(path)
    start, end = image.text_ranges[0][0], image.text_ranges[-1][1]
    return Module(path, start + bias, end + bias, bias, Names(image), image)


def batch_in(module, names, count=10):
    """Samples at the first instruction of each of the functions, which are given root first."""
    starts = {function.name: function.start for function in module.names.functions()}
    return batch_at([starts[name] + module.bias for name in names], range(count))


def batch_at(addresses, ticks):
    stack = pack_stack(addresses)
    return make_batch([Sample(i * PERIOD, 0, PERIOD, 0, False, End.ROOT, stack) for i in ticks])


def recording_of(modules, *batches, lines=False, **header):
    stream = io.BytesIO()
    recorder = Recorder(stream, make_header(**header), modules)
    for batch in batches:
        recorder.add(batch)
    recorder.finish(lines)
    return stream.getvalue()


def profile_of(*recordings):
    return load_profile([io.BytesIO(recording) for recording in recordings])
