import pytest

from rowcall import UsageError
from rowcall.service import projects

DOUBLINGS = "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
TOO_MUCH = {
    "size": ("#" * 10_000_001, "limit of 10 MB"),
    "depth": ("a: " + "[" * 60 + "]" * 60, "nested more than 50"),
    "endless depth": ("- " * 5000, "nested more than 50"),
    "aliases": ("a0: &a0 x\n" + DOUBLINGS, "aliases expand"),
    "aliases of a long text": (f"a0: &a0 {'x' * 100_000}\n" + DOUBLINGS, "aliases expand"),
}


@pytest.mark.parametrize(("text", "words"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_a_file_past_a_limit_is_refused(tmp_path, monkeypatch, text, words):
    monkeypatch.setattr("rowcall.config.document.MAX_VALUES", 20_000)  # Counting to a million takes seconds.
    (file := tmp_path / "rowcall.yaml").write_text(text)
    with pytest.raises(UsageError, match=words):
        projects.load(file)
