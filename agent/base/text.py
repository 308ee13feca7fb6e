"""Keeps text from a guest or a user inert."""


def printable(text: str) -> str:
    """Spell out control characters, so that they cannot break a line or steer a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
