"""Releases a domain that an agent left paused when both of its processes were killed."""

from agent.supervise.claims import Claim, Outcome
from hypercall.domains import get_domain
from hypercall.pause import DomainPauser
from hypercall.pause_journal import Ownership, pause_ownership
from hypercall.xen import Xen


def recover(xen: Xen, claim: Claim) -> Outcome:
    domain = get_domain(xen, claim.details["domain"])
    if domain is None or domain.uuid != claim.details["uuid"]:
        return Outcome()
    ownership = pause_ownership(claim.scratch[:], domain)
    if ownership is Ownership.NOT_OURS:
        return Outcome()
    who = f"'{domain.name}' (domain {domain.id})"
    if ownership is Ownership.UNKNOWN:
        return Outcome(
            f"{who} is paused, and an agent was killed just as it sampled it. Whose pause this "
            f"is cannot be told, so nothing was changed. If it is not yours, run: "
            f"xl unpause {domain.id}",
            settled=False,
        )
    # Through the same journal, so that being killed here cannot lead to a second unpause.
    pauser = DomainPauser(xen, domain, claim.address)
    pauser.release()
    pauser.close()
    return Outcome(f"Released {who}, which a killed agent had left paused.")
