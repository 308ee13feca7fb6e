"""Closures across builds. Each is given as its line, its fingerprint and its number of samples."""

import io

import pytest

from agent.profile.comparison import compare
from agent.profile.load import load_profile
from agent.profile.rename import with_locations
from agent.profile.tables import Table
from agent.profile.view import build_view
from agent.recording.facts import Sample
from agent.recording.recorder import Recorder
from tests.agent.recordings import (
    TEXT_START,
    FakeNames,
    Stack,
    make_batch,
    make_header,
    make_profile,
    pack_stack,
)

FAMILY = "Web.serve.(fun)"
GROUP = f"{FAMILY} (grouped)"


def at(line):
    return f"{FAMILY} (web.ml:{line})"


def recording(build, *closures, stripped=False):
    names, stream, samples = FakeNames(TEXT_START), io.BytesIO(), []
    for rank, (line, fingerprint, count) in enumerate(closures, 1):
        stack = pack_stack([names.address_of(at(line))])
        fields = {"key": FAMILY if rank == 1 else f"{FAMILY} #{rank}", "fingerprint": fingerprint}
        if stripped:
            fields |= {"name": f"sub_{line:x}", "key": "", "symbol": "", "language": ""}
        names.functions[-1] = names.functions[-1]._replace(**fields)
        samples += [Sample(0, 0, 1, 0, False, 0, stack)] * count
    recorder = Recorder(stream, make_header(), [names.module(f"/srv/{build}/web.xen")])
    recorder.add(make_batch(samples))
    recorder.finish(lines=False)
    return io.BytesIO(stream.getvalue())


def paired(*recordings):
    comparison = compare(*(load_profile([each]) for each in recordings))
    return {change.frame.name: comparison.amounts(change.self) for change in comparison.changes}


def test_a_closure_ahead_of_a_hot_one_changes_nothing():
    before = recording(1, (10, "hot", 500), (20, "warm", 50))
    after = recording(2, (10, "new", 1), (11, "hot", 500), (21, "warm", 50))
    assert paired(before, after) == {at(10): (0, 1), at(11): (500, 500), at(21): (50, 50)}


@pytest.mark.parametrize("prints", [("", "", ""), ("same", "same", "same"), ("old", "new", "edit")])
def test_namesakes_in_doubt_are_compared_as_a_group(prints):
    before = recording(1, (10, prints[0], 500))
    after = recording(2, (10, prints[1], 1), (11, prints[2], 500))
    assert paired(before, after) == {GROUP: (500, 501)}


def test_the_one_closure_that_was_edited_is_still_paired():
    before = recording(1, (10, "kept", 50), (20, "old", 100))
    after = recording(2, (12, "edited", 400), (25, "kept", 50))
    assert paired(before, after) == {at(12): (100, 400), at(25): (50, 50)}


def test_a_closure_that_has_gone_is_not_added_to_the_one_on_its_line():
    before = recording(1, (10, "gone", 70), (20, "kept", 50))
    assert paired(before, recording(2, (10, "kept", 50))) == {at(10): (50, 50), GROUP: (70, 0)}


def test_within_one_build_nothing_is_grouped():
    runs = (recording(1, (10, "", 5), (20, "", 7)) for _ in range(2))
    assert paired(*runs) == {at(10): (5, 5), at(20): (7, 7)}


def test_code_without_a_name_is_not_paired():
    before, after = (recording(build, (16, "", 5), (32, "", 7), stripped=True) for build in (1, 2))
    assert paired(before, after) == {"[unnamed code]": (12, 12)}


def c_profile(text_hash, stripped):
    """Two C functions, which are at the same addresses in every build."""
    profile = make_profile([Stack("Web.serve;memcpy", 300), Stack("Web.serve;strlen", 100)])
    module = profile.modules[0]._replace(text_hash=text_hash)
    locations = []
    for place in profile.locations:
        function = place.function._replace(symbol="") if stripped else place.function
        if stripped and function.language == "c":
            nameless = function._replace(name=f"sub_{function.start:x}", language="")
            # Without unwind information, not even its extent is known.
            function = None if function.name == "strlen" else nameless
        locations.append(place._replace(module=module, function=function))
    return with_locations(profile, locations)


@pytest.mark.parametrize(
    ("text_hash", "names"), [("same", {"memcpy", "strlen"}), ("other", {"[unnamed code]"})]
)
def test_symbols_on_one_side_only_are_no_change(text_hash, names):
    changes = compare(c_profile("same", False), c_profile(text_hash, True)).changes
    assert {change.frame.name for change in changes} == {"Web.serve", *names}
    assert all(change.total.before == change.total.after for change in changes)


def test_merged_builds_keep_a_moved_closure_whole():
    builds = [recording(1, (10, "hot", 500)), recording(2, (10, "new", 1), (11, "hot", 300))]
    entries = Table.of_view(build_view(load_profile(builds)), 0).entries()
    assert {e.frame.name: e.self_samples for e in entries} == {at(10): 1, at(11): 800}
