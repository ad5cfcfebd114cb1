"""Apache Iceberg tables, in any catalog that pyiceberg reaches, as a destination."""

from ..registry import Connector, Extra
from .settings import IcebergSettings

DESTINATION = Connector(
    IcebergSettings,
    f"{__name__}.destination:IcebergDestination",
    Extra("iceberg", ("pyarrow", "pyiceberg", "sqlalchemy")),
)
