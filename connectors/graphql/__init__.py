"""The `graphql` source, for Relay connections."""

from ..registry import Connector
from .settings import GraphqlSourceSettings

SOURCE = Connector(GraphqlSourceSettings, f"{__name__}.source:GraphqlSource")
