import pytest
from hypothesis import given
from hypothesis import strategies as st

from agent.formats.labels import fit, labels_of


@pytest.mark.parametrize(
    ("room", "expected"),
    [
        (
            9,
            {
                "Tcp.Flow.write": "Tcp…write",
                "Ipv4.write": "Ipv4.wri…",
                "Stdlib.List.assoc": "assoc",
            },
        ),
        (4, {"Tcp.Flow.write": "Flow", "Tcp.Wire.write": "Wire", "Http.write_header": "Http"}),
        (6, {"W.handle_user": "…user", "W.handle_order": "…order", "W.handle_all": "…all"}),
        (8, {"caml_compare": "…compare", "caml_modify": "…modify", "caml_call_gc": "…call_gc"}),
        (7, {"A.run.(fun) (a.ml:12)": "run:12", "A.run.(fun) (a.ml:340)": "run:340"}),
        (9, {"A.write (a.ml:63) #2": "write:63", "A.f (inlined in b.ml)": "f (inlin…"}),
        (4, {"__sock_send": "sock"}),
        (10, {"core::fmt::write": "core…write", "std::io::write<a::b>": "std…write"}),
        (12, {"Web.cache: list of 3 items": "list of 3 i…", "[truncated: a.b]": "[truncated:…"}),
    ],
)
def test_a_narrow_label_keeps_what_tells_it_apart(room, expected):
    assert {name: fit(labels, room) for name, labels in labels_of(expected).items()} == expected


@given(st.lists(st.text("Aa_.:() 1[<")), st.integers(3, 20))
def test_a_label_fits_and_is_the_whole_name_if_that_does(names, room):
    for name, labels in labels_of(names).items():
        assert fit(labels, room) == name if len(name) <= room else len(fit(labels, room)) <= room
