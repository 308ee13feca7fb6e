"""Undoes what killed agents left behind."""

import importlib

from agent.supervise import claims
from agent.supervise.claims import Outcome
from hypercall.xen import Xen

# For each kind of claim, the module whose `recover(xen, claim)` deals with it.
_RECOVERERS = {
    "pause": "agent.targets.xen.recovery",
    "xenoprof": "agent.targets.xen.counters.recovery",
    "xentrace": "agent.targets.xen.counters.recovery",
}


def recover(xen: Xen) -> list[Outcome]:
    """Returns the outcomes worth telling. The claims of live agents are left alone."""
    outcomes = []
    for claim in claims.abandoned():
        outcome = importlib.import_module(_RECOVERERS[claim.details["kind"]]).recover(xen, claim)
        if outcome.settled:
            claim.drop()
        else:
            claim.close()
        outcomes.append(outcome)
    return [outcome for outcome in outcomes if outcome.message]
