import json
import shutil
from collections import Counter

import jsonschema
import pytest

from tests.agent.formats.other_tools import examples as ex
from tests.agent.formats.other_tools.consumers import npm_package
from tests.agent.recordings import Stack, make_profile, render


@pytest.fixture(scope="module")
def release():
    return npm_package("speedscope", "1.25.0") / "dist/release"


def test_every_sample_has_its_whole_stack():
    document = json.loads(render(ex.varied_profile(), "speedscope", idle=True))
    names = [frame["name"] for frame in document["shared"]["frames"]]
    samples = (sample for profile in document["profiles"] for sample in profile["samples"])
    assert Counter(tuple(names[i] for i in sample) for sample in samples) == ex.SHOWN_WITH_IDLE


def test_a_long_run_is_one_list_of_samples():
    (profile,) = json.loads(render(make_profile([Stack("a", 20_001)]), "speedscope"))["profiles"]
    assert len(profile["samples"]) == len(profile["weights"]) == 20_001


@pytest.mark.long
@pytest.mark.parametrize("stacks", [ex.STACKS, [Stack("a"), Stack("b", event=1)], []])
def test_the_file_follows_the_schema(release, stacks):
    document = json.loads(render(make_profile(stacks, events=("cpu-time", "x")), "speedscope"))
    jsonschema.validate(document, json.loads((release / "file-format-schema.json").read_text()))


@pytest.mark.long
def test_the_page_shows_the_names_and_their_times(release, tmp_path):
    from playwright.sync_api import sync_playwright

    (tmp_path / "run.speedscope.json").write_bytes(render(ex.varied_profile(), "speedscope"))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto((release / "index.html").as_uri())
        page.set_input_files("input[type=file]", tmp_path / "run.speedscope.json")
        page.get_by_text("Sandwich").click()
        page.get_by_text("do_softirq").wait_for()
        rows = [" ".join(row.split()) for row in page.locator("tr").all_inner_texts()]
        assert page.title() == f"{ex.HOSTILE_SHOWN} (simulated) - speedscope"
    assert f"7.00ms (16%) 7.00ms (16%) {ex.HOSTILE_SHOWN}" in rows
    assert "38.00ms (88%) 0.00ns (<0.01%) main" in rows
    assert f"1.00ms (2.3%) 1.00ms (2.3%) {ex.DEEP[-1]}" in rows
