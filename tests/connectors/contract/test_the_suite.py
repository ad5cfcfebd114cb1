"""The suite must catch a connector that breaks its contract."""

import subprocess
import sys

import pytest

from rowcall.connectors.testing import SourceContract


@pytest.mark.parametrize("spoilt", ["rows[:-1]", "rows + rows[-1:]", "[row | {'name': '7'} for row in rows]"])
def test_a_source_that_loses_repeats_or_alters_a_row_fails(tmp_path, spoilt):
    class Careless(SourceContract):
        directory, _file, _sync = tmp_path, tmp_path / "rowcall.yaml", f"careless_{tmp_path.name[-20:]}"

        def source(self, rows):
            (tmp_path / "shop.py").write_text(f"rows = {rows!a}\ndef read(): return {spoilt}")
            return {"type": "python", "function": "shop:read"}

    with pytest.raises(AssertionError):
        Careless().test_awkward_values_arrive_unchanged()
    assert (tmp_path / "arrived.jsonl").exists()


def test_the_servers_need_no_pytest():
    code = "import sys, rowcall.connectors.testing; sys.exit('pytest' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
