from agent.supervise.claims import ClaimDirectory
from agent.targets.xen.host import VirtualHost
from agent.targets.xen.recovery import recover
from sim.host import SimulatedHost


def test_a_claim_of_an_unknown_kind_is_kept_and_told_of(tmp_path):
    host = VirtualHost(SimulatedHost())
    host.runner.claims = claims = ClaimDirectory(tmp_path)
    for kind in ("future", "xentrace"):
        claims.create(kind, {}).close()
    (outcome,) = recover(host)
    assert ("'future'" in outcome.message, outcome.settled) == (True, False)
    assert (claims.count("future"), claims.count()) == (1, 1)
