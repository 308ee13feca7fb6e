"""Holds the manual to the program: its command reference, its links and the paths it names.

`python -m tests.test_docs` writes the command reference anew.
"""

import re
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from agent.cli.main import cli

REPOSITORY = Path(__file__).parent.parent
REFERENCE = REPOSITORY / "docs/commands.md"
PAGES = sorted([*REPOSITORY.glob("*.md"), *REPOSITORY.glob("docs/**/*.md")])
PACKAGES = ("agent", "hypercall", "sim", "symbolize", "tests")

PROGRAM = "unikprof-agent"
REGENERATE = "python -m tests.test_docs"
INTRODUCTION = f"""\
# Command reference

This page is the output of `--help` for every command. A test keeps the two the same, and
`{REGENERATE}` writes the page anew. The [guide](../README.md#manual) explains the
commands with examples.
"""

CODE_BLOCK = re.compile(r"^```.*?^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r"\]\((?!https?://)([^)#]*)(?:#([^)]+))?\)")
SOURCE_PATH = re.compile(rf"(?<![\w./-])(?:{'|'.join(PACKAGES)}|docs|\.ci)/[\w./-]*[\w/]")
MODULE = re.compile(r"(?:python -m|^from) ((?:sim|tests)(?:\.[a-z_]+)+)", re.MULTILINE)

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda p: str(p.relative_to(REPOSITORY)))


def help_of(*command):
    # The width that click uses on a terminal of 80 columns or more.
    result = CliRunner().invoke(cli, [*command, "--help"], prog_name=PROGRAM, terminal_width=78)
    assert result.exit_code == 0, result.output
    return f"```text\n{result.output}```\n"


def reference():
    names = cli.list_commands(click.Context(cli))
    sections = [f"## {name}\n\n{help_of(name)}" for name in names]
    return "\n".join([INTRODUCTION, help_of(), *sections])


def read(path):
    return path.read_text(encoding="utf-8")


def prose(page):
    return CODE_BLOCK.sub("", read(page))


def anchors(page):
    """The page's headings, as GitHub spells them in a link."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for path, anchor in LINK.findall(prose(page)):
        yield (page.parent / path).resolve() if path else page, anchor


def test_the_reference_is_what_help_prints():
    assert read(REFERENCE) == reference(), f"run `{REGENERATE}`"


@every_page
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_readme_links_to_every_page():
    linked = {target for target, _ in links(REPOSITORY / "README.md")}
    assert {page.resolve() for page in REPOSITORY.glob("docs/**/*.md")} - linked == set()


@every_page
def test_named_source_files_exist(page):
    text = read(page)
    paths = SOURCE_PATH.findall(text) + [name.replace(".", "/") for name in MODULE.findall(text)]
    missing = [
        path
        for path in paths
        if not ((REPOSITORY / path).exists() or (REPOSITORY / f"{path}.py").exists())
    ]
    assert missing == []


def test_pages_named_in_the_source_exist():
    sources = [REPOSITORY / "Makefile"] + [
        path
        for package in PACKAGES
        for path in (REPOSITORY / package).rglob("*")
        if path.suffix in (".py", ".js", ".toml", ".service")
    ]
    named = {name for path in sources for name in re.findall(r"docs/[\w/-]+\.md", read(path))}
    assert [name for name in named if not (REPOSITORY / name).exists()] == []


if __name__ == "__main__":
    REFERENCE.write_text(reference(), encoding="utf-8")
