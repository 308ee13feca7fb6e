"""The `lab` fixture: real Xen, with each version booted once in a test run."""

import pytest

from tests.lab.releases import RELEASES, SHARED_VERSIONS


@pytest.fixture(scope="session", params=SHARED_VERSIONS or list(RELEASES), ids="xen{}".format)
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


def pytest_configure(config):
    config.addinivalue_line("markers", "xen(*versions): use the lab with these versions only")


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


def _version(item) -> str:
    """Return the Xen version that a test runs on, or "" if it needs no lab."""
    return item.callspec.params.get("lab", "") if hasattr(item, "callspec") else ""


def _wants_its_version(item) -> bool:
    marker = item.get_closest_marker("xen")
    return not (marker and _version(item)) or _version(item) in marker.args
