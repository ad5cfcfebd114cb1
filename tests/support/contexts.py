"""What the engine would tell a connector, for tests that open one without it."""

from datetime import timedelta

from rowcall.config.secrets import Secrets
from rowcall.connectors.context import Context


def plain_context(sync, *, variables=None, **told):
    usual = {
        "parameters": sync.parameters,
        "secrets": Secrets(sync, variables or {}),
        "staging_id": "sync",
        "generation": 1,
        "lease": timedelta(minutes=1),
        "keeps_order": False,
        "column_types": lambda fields: {},
        "requests": None,
        "vault": None,
    }
    return Context(sync=sync, **usual | told)
