"""ClickHouse, as a destination."""

from ..registry import Connector, Extra
from .settings import ClickhouseSettings

DESTINATION = Connector(
    ClickhouseSettings,
    f"{__name__}.destination:ClickhouseDestination",
    Extra("clickhouse", ("clickhouse_connect", "pyarrow")),
)
