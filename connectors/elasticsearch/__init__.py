"""Elasticsearch and OpenSearch, as a source and as a destination."""

from ..registry import Connector
from .settings import ElasticsearchDestinationSettings, ElasticsearchSourceSettings

SOURCE = Connector(ElasticsearchSourceSettings, f"{__name__}.source:ElasticsearchSource")
DESTINATION = Connector(ElasticsearchDestinationSettings, f"{__name__}.destination:ElasticsearchDestination")
