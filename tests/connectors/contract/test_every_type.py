import importlib
from importlib.metadata import distribution
from pathlib import Path

import pytest

from rowcall.connectors.testing import DestinationContract, SourceContract


@pytest.mark.parametrize(("side", "contract"), [("source", SourceContract), ("destination", DestinationContract)])
def test_every_built_in_type_has_a_contract_class(side, contract):
    """The class for `google_sheets` has `GoogleSheets` in its name."""
    modules = [
        importlib.import_module(f"{__package__}.{file.stem}") for file in Path(__file__).parent.glob("test_*.py")
    ]
    suites = [
        name
        for module in modules
        for name, value in vars(module).items()
        if name.startswith("Test") and issubclass(value, contract)
    ]
    kinds = distribution("rowcall").entry_points.select(group=f"rowcall.{side}s").names
    assert "http" in kinds
    assert {kind for kind in kinds if not any(kind.title().replace("_", "") in name for name in suites)} == set()
