"""BigQuery, as a destination."""

from ..registry import Connector, Extra
from .settings import BigquerySettings

DESTINATION = Connector(
    BigquerySettings,
    f"{__name__}.destination:BigqueryDestination",
    Extra("bigquery", ("google", "google.cloud", "google.cloud.bigquery", "pyarrow")),
)
