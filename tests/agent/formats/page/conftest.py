import itertools
import time

import pytest

from agent.profile.model import Profile
from tests.agent.formats.page import browsers
from tests.agent.formats.page.user import User
from tests.agent.recordings import make_profile, render

_BROWSERS = [
    pytest.param(browsers.chromium, marks=pytest.mark.slow),
    pytest.param(browsers.firefox, marks=pytest.mark.long),
]


@pytest.fixture(scope="package", params=_BROWSERS)
def browser(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("browser")) as running:
        yield running


@pytest.fixture
def zone(monkeypatch):
    """Sets the zone in which reports give times. It starts as UTC."""

    def move_to(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    move_to("UTC")
    yield move_to
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def show(browser, tmp_path, zone):
    """Opens a page, a profile or a list of stacks. Any error, dialog or request fails the test."""
    paths = (tmp_path / f"{number}.html" for number in itertools.count())

    def open_page(content, size=(1280, 720), address="", **options):
        if isinstance(content, list):
            content = make_profile(content)
        path, user = next(paths), User(browser)
        path.write_bytes(
            render(content, "html", **options) if type(content) is Profile else content
        )
        browser.resize(*size)
        browser.move(0, 0)
        user.open(path.as_uri() + address)
        return user

    yield open_page
    problems = browser.problems[:]
    browser.problems.clear()
    assert problems == []
