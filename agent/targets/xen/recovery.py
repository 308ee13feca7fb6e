"""Undoes what an agent left behind when both of its processes were killed."""

from typing import NamedTuple

from agent.supervise.claims import Claim
from agent.targets.xen.host import Host
from agent.targets.xen.target import CLAIM_KIND
from hypercall.domains import get_domain
from hypercall.pause import DomainPauser
from hypercall.pause_journal import Ownership, pause_ownership
from hypercall.xen import Xen


class Outcome(NamedTuple):
    """What came of an abandoned claim. One that is not `settled` is kept, and needs a person."""

    message: str = ""
    settled: bool = True


def recover(host: Host) -> list[Outcome]:
    """Returns the outcomes worth telling. The claims of live agents are left alone."""
    outcomes = []
    for claim in host.runner.claims.abandoned():
        undo = _unpause if claim.details["kind"] == CLAIM_KIND else _stop_counters
        outcome = undo(host.xen, claim)
        if outcome.settled:
            claim.drop()
        else:
            claim.close()
        outcomes.append(outcome)
    return [outcome for outcome in outcomes if outcome.message]


def _stop_counters(xen: Xen, claim: Claim) -> Outcome:
    from agent.targets.xen.counters import ownership

    kind = claim.details["kind"]
    if kind not in (ownership.XENTRACE, ownership.XENOPROF):
        message = f"A newer unikprof was killed and left '{kind}' behind. Run its `recover`."
        return Outcome(message, settled=False)
    if not ownership.undo(xen, claim):
        return Outcome()
    return Outcome(f"Stopped {kind}, which a killed agent had left running.")


def _unpause(xen: Xen, claim: Claim) -> Outcome:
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
