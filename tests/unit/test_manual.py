"""The manual is short, its links lead somewhere, and its command lines parse."""

import re
import shlex

import pytest
import typer.main

from meshproof.cli import app
from meshproof.gate import options as gate_options
from meshproof.node.supervisor import options as node_options
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
COMMANDS = typer.main.get_command(app).commands
FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.M | re.S)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def prose_of(page):
    return FENCED.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def command_lines_of(page):
    """Those of shell blocks, and those in prose that are more than a command's name."""
    blocks = [text for language, text in FENCED.findall(page.read_text()) if language == "sh"]
    lines = "\n".join(blocks).replace("\\\n", " ").splitlines()
    lines += [span for span in re.findall(r"`([^`]+)`", prose_of(page)) if len(span.split()) > 2]
    for line in lines:
        if found := re.match(r"\s*(?:\S*/)?(meshproof(?:-node)? .*)", line, re.S):
            yield shlex.split(re.split(r" [>|] ", found[1])[0], comments=True)


def test_the_readme_and_the_manual_have_at_most_16000_words():
    """As `wc -w` counts them, with code and the tables' pipes."""
    words = {str(page.relative_to(ROOT)): len(page.read_text().split()) for page in PAGES}
    assert sum(words.values()) <= 16_000, words


@each_page
def test_every_relative_link_and_anchor_resolves(page):
    links = re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(page, link)] == []


@each_page
def test_every_command_line_parses(page):
    for program, *words in command_lines_of(page):
        if program == "meshproof-node":
            assert not node_options.parse(words, {}).unknown, words
        elif words[0] == "gate":
            gate_options.parse(words[1:], {})
        elif words[0] != "COMMAND":
            COMMANDS[words[0]].make_context(words[0], words[1:])


def test_the_command_lines_are_found():
    shown = {words[1] for page in PAGES for words in command_lines_of(page)}
    assert {"run", "qualify", "build", "compare", "report", "--address"} <= shown
