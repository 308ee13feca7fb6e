"""The tiers of tests, and the `lab` fixture: real Xen, with each version booted once in a run."""

from collections import Counter

import pytest

from tests.lab.releases import RELEASES, SHARED_VERSIONS

_FIRST_VERSION, *_OTHER_VERSIONS = RELEASES
_VERSIONS = SHARED_VERSIONS or [
    _FIRST_VERSION,
    *(pytest.param(version, marks=pytest.mark.long) for version in _OTHER_VERSIONS),
]
# A test belongs to the first of these marks that it has.
_TIERS = {
    "long": "long runs, the second Xen, other Pythons, other tools: `make test-all`",
    "lab": "on real Xen under QEMU: `make test`",
    "slow": "slow, or in need of a Debian package: `make test`",
}


@pytest.fixture(scope="session", params=_VERSIONS, ids="xen{}".format)
def lab(request):
    # Imported here because pytest also runs inside dom0, where every import is slow.
    from tests.lab.lifecycle import open_lab

    with open_lab(request.param, hold_turn=False) as running:
        yield running


@pytest.fixture(autouse=True)
def _clean_lab(request):
    running = request.getfixturevalue("lab") if _version(request.node) else None
    yield
    if running:
        running.clean_up()


def pytest_terminal_summary(terminalreporter):
    left_out = Counter(map(_tier, terminalreporter.stats.get("deselected", ())))
    for tier, advice in reversed(_TIERS.items()):
        if left_out[tier]:
            terminalreporter.line(f"Left out {left_out[tier]} marked {tier} ({advice})")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    items[:] = filter(_wants_its_version, items)
    for item in filter(_version, items):
        item.add_marker(pytest.mark.lab)
    result = yield
    # pytest groups tests by parameter where it can; only a sort makes sure of one boot each.
    items.sort(key=_version)
    return result


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Wait for a turn on a shared lab before any fixture runs and before the timeout starts."""
    if not (SHARED_VERSIONS and _version(item)):
        return (yield)
    from tests.lab.lifecycle import take_turn

    with take_turn(_version(item)):
        return (yield)


def _tier(item) -> str | None:
    return next(filter(item.get_closest_marker, _TIERS), None)


def _version(item) -> str:
    """Return the Xen version that a test runs on, or "" if it needs no lab."""
    return item.callspec.params.get("lab", "") if hasattr(item, "callspec") else ""


def _wants_its_version(item) -> bool:
    marker = item.get_closest_marker("xen")
    return not (marker and _version(item)) or _version(item) in marker.args
