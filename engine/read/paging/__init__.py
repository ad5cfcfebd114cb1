"""Paging that cannot end early. These rules hold for every paged source."""

from .reading import History, PagedReading

__all__ = ["History", "PagedReading"]
