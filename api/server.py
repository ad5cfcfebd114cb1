"""The application, and serving it on one address."""

import logging
import signal
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from datetime import timedelta
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI

from ..records.errors import UsageError
from . import advice, health, ingest, lists, pages, runs
from .pool import ConnectionPool
from .replies import REFUSALS, add_schemas, handle_errors
from .waiting import MAX_WAIT, Waiter

log = logging.getLogger(__name__)
_GRACE_SECONDS = 5


def create_app(database_url: str, *, max_wait: timedelta = MAX_WAIT) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        with closing(ConnectionPool(database_url)) as app.state.pool:
            app.state.waiter = Waiter(app.state.pool, max_wait)
            yield

    app = FastAPI(
        title="Rowcall",
        version=version("rowcall"),
        lifespan=lifespan,
        docs_url=None,  # Both viewers load their scripts from other sites.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    handle_errors(app)
    for router in (runs.router, advice.router, lists.router, ingest.router, health.router):
        app.include_router(router, responses=REFUSALS)
    pages.mount(app)
    add_schemas(app)
    return app


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_ = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or "that is not a host name"
        raise UsageError(f"Cannot listen on {host}, port {port}: {cause}. Choose another --host or --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # asyncio sets it only on sockets that it made.
    return listener


def address_of(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    return f"http://[{host}]:{port}" if listener.family == socket.AF_INET6 else f"http://{host}:{port}"


class _Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        for listener in sockets or []:
            log.info("api.ready", extra={"address": address_of(listener)})

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        assert isinstance(self.config.app, FastAPI)
        self.config.app.state.waiter.release_all()
        await super().shutdown(sockets)


def serve(database_url: str, listener: socket.socket, *, max_wait: timedelta = MAX_WAIT) -> None:
    """Serve the API and the pages until SIGINT or SIGTERM."""
    config = uvicorn.Config(
        create_app(database_url, max_wait=max_wait),
        log_config=None,
        access_log=False,  # It would quote query strings.
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    # uvicorn raises the signal again once it has stopped, which would end the process before its callers tidy up.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        _Server(config).run([listener])
