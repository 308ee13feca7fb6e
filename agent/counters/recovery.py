"""Stops the tracing or the NMIs that a killed agent left running."""

from agent.counters import ownership
from agent.sampling.claims import Claim, Outcome
from hypercall.xen import Xen


def recover(xen: Xen, claim: Claim) -> Outcome:
    if not ownership.undo(xen, claim):
        return Outcome()
    return Outcome(f"Stopped {claim.details['kind']}, which a killed agent had left running.")
