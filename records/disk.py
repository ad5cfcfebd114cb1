"""Making changes to a disk last."""

import os
from pathlib import Path


def sync_folder(folder: Path) -> None:
    """A file's new name survives a power cut only once its folder is synced."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
