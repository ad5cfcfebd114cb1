"""Connection defaults and connection errors, for both the store and the Postgres connector."""

from typing import Any

# A peer that vanishes is noticed in half a minute. Kerberos probing can crash a forked process on macOS.
CONNECTION_DEFAULTS: dict[str, Any] = {
    "connect_timeout": 10,
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "gssencmode": "disable",
}

_CAUSES = {
    "password": "the password was refused or is missing",
    "pg_hba": "the server does not admit this user from here",
    "authentication failed": "the server does not admit this user from here",
    'role "': "the user does not exist or may not log in",
    'database "': "the database does not exist or is closed to this user",
    "too many": "the server has no connection to spare",
    "connection slots": "the server has no connection to spare",
    "database system is": "the server is starting or stopping",
    "host name": "the host name is unknown",
    "resolve host": "the host name is unknown",
    "timeout": "the server did not answer in time",
    "refused": "nothing listens at that address",
    "no such file": "nothing listens at that address",
    "ssl": "TLS could not be set up",
}
_LASTING = ("password", "pg_hba", "authentication failed", 'role "', 'database "')


def connection_fault(error: Exception) -> tuple[str, bool]:
    """Why a connection failed, and whether waiting is pointless. libpq's own text may quote parts of the URL."""
    text = str(error).lower()
    for phrase, cause in _CAUSES.items():
        if phrase in text:
            return cause, phrase in _LASTING
    return "the connection was lost", False
