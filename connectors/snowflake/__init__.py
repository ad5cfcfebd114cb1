"""Snowflake, as a destination."""

from ..registry import Connector, Extra
from .settings import SnowflakeSettings

DESTINATION = Connector(
    SnowflakeSettings,
    f"{__name__}.destination:SnowflakeDestination",
    Extra("snowflake", ("snowflake", "snowflake.connector", "pyarrow")),
)
