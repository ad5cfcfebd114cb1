"""For tests, demos and connector authors: a paged API that misbehaves on request, and the contract suite."""

from importlib import import_module
from typing import Any

from .paged_api import PAGINATORS, Hook, PagedApi, Paginator, Row, numbered_rows
from .server import LoopbackServer, Reply, Request

__all__ = ["PAGINATORS", "Hook", "LoopbackServer", "PagedApi", "Paginator", "Reply", "Request", "Row", "numbered_rows"]


def __getattr__(name: str) -> Any:
    """Import a contract on first use, since contracts need pytest and the demo does not."""
    if name not in ("SourceContract", "DestinationContract"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import pytest

    module = f"{__name__}.contracts"
    pytest.register_assert_rewrite(module)
    return getattr(import_module(module), name)
