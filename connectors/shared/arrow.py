"""What the connectors that use pyarrow share. This module does not import it."""

import os


def prefer_system_allocator() -> None:
    """Takes effect only before pyarrow is first imported. Its own allocator holds on to far more than it uses."""
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")
