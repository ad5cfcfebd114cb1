import textwrap

import pytest

IMPORTS = "import os, sys; from rowcall.connectors.functions import *\n"


@pytest.fixture
def module(project):
    """Writes shop.py, in which the given code starts on line 2."""

    def write(code, name="shop"):
        (project.file.parent / f"{name}.py").write_text(IMPORTS + textwrap.dedent(code).strip() + "\n")

    return write
