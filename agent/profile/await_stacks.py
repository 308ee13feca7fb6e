"""Turns a profile from who woke each Lwt callback to who waits for it, and back."""

from dataclasses import replace

from agent.base.errors import AgentError
from agent.profile.model import Profile


def with_stacks(profile: Profile, awaited: bool) -> Profile:
    """With await stacks, or with physical ones. Outside a callback the two are the same."""
    if profile.alternate is None or profile.awaited == awaited:
        return profile
    whole = profile.unfiltered and with_stacks(profile.unfiltered, awaited)
    samples, alternate = profile.alternate, profile.samples
    return replace(profile, samples=samples, alternate=alternate, awaited=awaited, unfiltered=whole)


def require_await_stacks(profile: Profile) -> Profile:
    if profile.alternate is None:
        raise AgentError(
            f"{profile.source} has no await stacks, since no sample in it was seen to be in an Lwt "
            "callback. They need a timer's samples of an OCaml program, and unikprof 0.2.0 did "
            "not record them. Leave out --await"
        )
    return with_stacks(profile, awaited=True)
