"""What to do about a run that did not go well."""

from agent.profile.figures import percent, share
from agent.recording.facts import Header, Tally

# Just off round numbers, which periodic work favours.
_USUAL_RATES = (9, 19, 49, 99, 199, 499, 999, 1999, 4999)
_TOLERABLE_UNSAMPLED = 0.2
# With fewer samples to be expected than this, chance alone leaves much unsampled.
_FEW_SAMPLES = 30


def usual_rate(highest: float) -> int:
    """The highest rate up to this one that a person would type, or else the lowest of them."""
    return max((rate for rate in _USUAL_RATES if rate <= highest), default=_USUAL_RATES[0])


def unsampled_advice(header: Header, tally: Tally) -> str | None:
    """Why much of the CPU time has no sample, if so, and what would help."""
    unsampled = share(tally.unsampled_time, tally.cpu_time)
    if unsampled <= _TOLERABLE_UNSAMPLED or not tally.ticks:
        return None
    missed = share(tally.missed_ticks, tally.ticks + tally.missed_ticks)
    is_guest = header.kind == "domain"
    if missed > unsampled / 2:
        cause = f"{percent(missed)} of the ticks were missed"
        remedy = "give dom0 a CPU of its own" if is_guest else "leave a CPU free for the profiler"
        if (rate := usual_rate(tally.rate)) < header.frequency:
            remedy = f"try --freq {rate}, or {remedy}"
    elif tally.cpu_time * tally.rate < _FEW_SAMPLES * 1e9:
        cause, remedy = "there was too little of it for this rate", "record longer, or raise --freq"
    elif is_guest:
        cause = "it came in bursts that ended before they were seen"
        remedy = "profile under load, and keep the guest off dom0's CPUs with `xl vcpu-pin`"
    else:
        cause = "it came in threads, programs or bursts that ended before they were seen"
        remedy = "raise --freq"
    problem = f"{percent(unsampled)} of the CPU time has no sample"
    return f"{problem}, because {cause}. To see more, {remedy}."
