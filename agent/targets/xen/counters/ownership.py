"""Xen's tracing and xenoprof have no owner, and nothing stops them when their user dies.

A claim on one of them keeps other agents off it. It is armed just before Xen's state is changed
and disarmed once that is undone, so whoever finds it armed and its owner dead can undo it.
"""

import struct

from agent.base.units import MILLISECOND
from agent.supervise.claims import Claim
from agent.targets.xen.host import Host
from hypercall import xenoprof, xentrace
from hypercall.xen import Xen

XENTRACE, XENOPROF = "xentrace", "xenoprof"

# Whether the claim is armed, and the trace's event mask as it was before.
_STATE = struct.Struct("<II")
# The child of a killed agent needs a moment to notice, clean up and go.
_ATTEMPTS, _RETRY_DELAY = 30, 50 * MILLISECOND


def acquire(host: Host, kind: str) -> Claim | None:
    """None if a live agent has it. What a dead one left is undone first."""
    clock, claim = host.runner.clock, host.runner.claims.create(kind, {})
    for _ in range(_ATTEMPTS):
        if _is_only_claim(host, kind):
            return claim
        clock.sleep_until(clock.now() + _RETRY_DELAY)
    claim.drop()
    return None


def arm(claim: Claim, event_mask: int = 0) -> None:
    _STATE.pack_into(claim.scratch, 0, True, event_mask)


def undo(xen: Xen, claim: Claim) -> bool:
    """Put Xen back as it was, if the claim is armed. Says whether it was."""
    armed, event_mask = _STATE.unpack_from(claim.scratch)
    if not armed:
        return False
    if claim.details["kind"] == XENTRACE:
        xentrace.stop_tracing(xen, event_mask)
    else:
        xenoprof.tear_down(xen)
    _STATE.pack_into(claim.scratch, 0, False, event_mask)
    return True


def _is_only_claim(host: Host, kind: str) -> bool:
    claims = host.runner.claims
    for claim in claims.abandoned():
        if claim.details["kind"] == kind:
            undo(host.xen, claim)
            claim.drop()
        else:
            claim.close()
    return claims.count(kind) <= 1
