"""Delta Lake tables, on a disk or in S3, as a destination."""

from ..registry import Connector, Extra
from .settings import DeltaSettings

DESTINATION = Connector(
    DeltaSettings, f"{__name__}.destination:DeltaDestination", Extra("delta", ("deltalake", "pyarrow"))
)
