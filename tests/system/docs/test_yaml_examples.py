"""Every project file in the README and the manual passes the checks of `rowcall check`, and the editors' schema."""

import re

import pytest

from rowcall import UsageError
from rowcall.service import projects
from support.paths import ROOT
from support.schema import complaints

EXAMPLES = {
    f"{page.relative_to(ROOT)}:{number}": text
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    for number, text in enumerate(re.findall(r"(?s)```yaml\n(.*?)```", page.read_text()), 1)
    if re.search(r"(?m)^syncs:", text)
}


def with_shared_blocks(text):
    """Add `shop` and `warehouse`, which the manual defines once, to an example that has no such section of its own."""
    for section in ("sources", "destinations"):
        if not re.search(rf"(?m)^{section}:", text):
            text += re.search(rf"(?m)^{section}:\n(?: .*\n)+", EXAMPLES["docs/reference/project-file.md:1"])[0]
    return text


def load(text, folder):
    file = folder / "rowcall.yaml"
    file.write_text(with_shared_blocks(text))
    return projects.load(file).syncs


@pytest.mark.parametrize("example", EXAMPLES)
def test_the_example_is_valid(example, tmp_path):
    assert complaints(EXAMPLES[example]) == []
    assert load(EXAMPLES[example], tmp_path)


def test_a_mistake_that_the_schema_cannot_see_is_found(tmp_path):
    no_key = "syncs:\n  a: {source: shop, destination: {use: warehouse, table: a}, mode: upsert}\n"
    assert complaints(no_key) == []
    with pytest.raises(UsageError, match="key"):
        load(no_key, tmp_path)
