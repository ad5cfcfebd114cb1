"""Making changes to a disk last."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """Flush a folder to disk. A file's new name survives a power cut only after this."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
