"""Stops the tracing or the NMIs that a killed agent left running."""

from agent.supervise.claims import Claim, Outcome
from agent.targets.xen.counters import ownership
from hypercall.xen import Xen


def recover(xen: Xen, claim: Claim) -> Outcome:
    if not ownership.undo(xen, claim):
        return Outcome()
    return Outcome(f"Stopped {claim.details['kind']}, which a killed agent had left running.")
