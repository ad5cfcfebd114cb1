"""The local stack: a private Postgres, a broker and a Celery worker, for when no cluster is named."""

from .attachment import attach

__all__ = ["attach"]
