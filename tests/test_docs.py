"""The manual's code runs, its links lead somewhere, and its reference is complete."""

import re
from pathlib import Path

import pytest

import yokecl as yk

ROOT = Path(__file__).parent.parent
PAGES = sorted(page for folder in (".", "docs", "examples") for page in ROOT.glob(f"{folder}/*.md"))
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
LINK = re.compile(r'(?:\]\(|(?:src|href)=")(?!\w+:)([^)"#]*)(?:#([^)"]*))?[)"]')


def name_of(page):
    return str(page.relative_to(ROOT))


def script_of(page):
    """A page's Python blocks, at the page's own line numbers."""
    text, script = page.read_text("utf-8"), ""
    for block in FENCED.finditer(text):
        if block[1] == "python":
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def prose_of(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", list(filter(script_of, PAGES)), ids=name_of)
def test_the_code_runs_and_its_assertions_hold(page, python):
    python(script_of(page))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_relative_links_lead_to_files_and_headings(page):
    broken = []
    for path, anchor in LINK.findall(re.sub(r"`[^`]*`", "", prose_of(page))):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors_of(target)):
            broken.append((path, anchor))
    assert broken == []


@pytest.mark.parametrize(
    ("index", "listed"), [("README.md", "docs/*.md"), ("examples/README.md", "examples/*.py")]
)
def test_the_index_lists_every_file(index, listed):
    index = ROOT / index
    linked = {index.parent / path for path, _ in LINK.findall(prose_of(index))}
    assert set(ROOT.glob(listed)) <= linked


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text("utf-8")
    assert set(yk.__all__) <= set(re.findall(r"(?:yk\.|`|## )(?=(\w+))", reference))
