"""Corrupts a good file."""

from hypothesis import strategies as st


@st.composite
def damaged(draw, content):
    """`content` with a few runs of bytes overwritten, and perhaps cut short."""
    corrupted = bytearray(content)
    patches = st.binary(min_size=1, max_size=4) | st.sampled_from([bytes(8), b"\xff" * 8])
    places = st.integers(0, len(content) - 1)
    for place, patch in draw(st.lists(st.tuples(places, patches), max_size=4)):
        corrupted[place : place + len(patch)] = patch
    return bytes(corrupted[: draw(st.none() | places)])
