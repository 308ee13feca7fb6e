"""Names that a guest might take, and what must hold of any output that shows them."""

from tests.agent.recordings import HOSTILE_NAMES

NAMES = ["../../escape", *HOSTILE_NAMES, "--help $(id) %s {0}", "x" * 1000]


def assert_inert(text):
    assert text.replace("\n", "").isprintable()
    assert "Traceback" not in text
