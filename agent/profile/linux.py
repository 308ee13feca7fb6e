"""Divides a Linux guest's profile between its processes, and between user and kernel code."""

from array import array

from agent.profile import column_ops
from agent.profile.model import Profile
from agent.profile.numbering import Numbering
from agent.profile.view import IDLE, Frame, View, samples_where, shown_samples
from agent.recording.code import KERNEL_LABEL, Location
from agent.recording.tree import Tree
from symbolize.linux.addresses import KERNEL, UNKNOWN_CODE
from symbolize.linux.roles import is_interrupt

_PARTS = ("unknown", "user", "kernel", "interrupts", "hypercalls", "idle")
_UNKNOWN, _USER, _KERNEL, _INTERRUPTS, _XEN, _IDLE = range(len(_PARTS))


def is_linux(profile: Profile) -> bool:
    return any(module.label == KERNEL_LABEL for module in profile.modules)


def linux_split(profile: Profile, event: int) -> dict[str, int]:
    """The weight of each part, with idle time."""
    samples = samples_where(profile, profile.samples, lambda context: context.event == event)
    modes = list(map(_mode, profile.locations))
    in_interrupts = (
        mode == _KERNEL and is_interrupt(location.name)
        for mode, location in zip(modes, profile.locations, strict=True)
    )
    leaves = column_ops.inherit(profile.stacks, array("I", [mode + 1 for mode in modes]))
    interrupted = column_ops.inherit(profile.stacks, array("I", in_interrupts))
    pairs = zip(leaves, interrupted, strict=True)
    by_stack = array("I", [_INTERRUPTS if inside else max(leaf - 1, 0) for leaf, inside in pairs])
    idle = array("I", [context.idle for context in profile.contexts])
    cases = Tree()
    case_of_sample = column_ops.number_pairs(
        cases, column_ops.take(idle, samples.contexts), column_ops.take(by_stack, samples.stacks)
    )
    weights = column_ops.sum_by(case_of_sample, samples.weights, cases.size)
    split = dict.fromkeys((*_PARTS[1:], _PARTS[0]), 0)
    for case, weight in zip(cases.keys[1 : cases.size], weights[1:], strict=True):
        split[_PARTS[_IDLE if case >> 32 else case]] += weight
    return split


def _mode(location: Location) -> int:
    if location.in_xen:
        return _XEN
    if location.address == UNKNOWN_CODE:
        return _UNKNOWN
    return _KERNEL if location.address >= KERNEL else _USER


def process_view(profile: Profile, idle: bool) -> View:
    """Each stack is one frame, for its process. All that is idle shares one."""
    frames = Numbering[Frame]({Frame("[no process]"): 0, Frame(IDLE, IDLE): 1})
    processes = (location.process for location in profile.locations)
    numbers = [frames[Frame(f"{p[0]} (pid {p[1]})", p[0])] if p else 0 for p in processes]
    samples = shown_samples(profile, idle)
    own = column_ops.take(column_ops.inherit(profile.stacks, array("I", numbers)), samples.stacks)
    is_idle = [context.idle for context in profile.contexts]
    tree = Tree()
    pairs = zip(samples.contexts, own, strict=True)
    stacks = array("I", [tree.child(0, 1 if is_idle[context] else n) for context, n in pairs])
    return View(profile, list(frames), tree, samples._replace(stacks=stacks))
