import re

import pytest

from support.paths import ROOT

PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), *ROOT.glob("benchmarks/*.md")])


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text())


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"(?m)^#+ (.+)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield link, (page.parent / path if path else page).resolve(), anchor


def broken_links(page):
    return [
        link
        for link, target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    assert broken_links(page) == []


def test_every_page_can_be_reached_from_the_readme():
    reached, ahead = set(), {(ROOT / "README.md").resolve()}
    while ahead:
        reached |= ahead
        ahead = {target for page in ahead for _, target, _ in links(page) if target.suffix == ".md"} - reached
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - reached == set()


def test_the_index_lists_every_page():
    index = (ROOT / "docs" / "README.md").resolve()
    listed = {target for _, target, _ in links(index)}
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} - listed == {index}


def test_a_missing_file_or_heading_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `key`: a use\n[a](#the-key-a-use) [b](#gone) [c](gone.md) [d](https://example.com)\n")
    assert broken_links(page) == ["#gone", "gone.md"]
