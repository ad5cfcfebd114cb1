"""Commands for the API and its tokens."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..records.errors import UsageError
from . import options
from .options import Group
from .output import print_json, print_table

if TYPE_CHECKING:
    from ..store.tokens import Role, Token

commands = Group()


@commands.command()
@options.file
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=options.PORT, default=8000, help="0 takes any free one.")
@click.option("--max-wait", metavar="DURATION", help="When a request with `wait` gets a 202 after all. Default: 5m.")
@options.log_level
@options.log_format
def api(file: Path, host: str, port: int, max_wait: str | None, log_level: str, log_format: str | None) -> None:
    """Serve the HTTP API and the web pages.

    It serves the cluster that ROWCALL_DATABASE_URL names, or else holds the local stack, with a worker.
    """
    from ..api import server
    from ..api.waiting import MAX_WAIT
    from ..config.units import parse_duration
    from ..service import stores
    from ..tasks.logs import configure_logging

    try:
        limit = MAX_WAIT if max_wait is None else parse_duration(max_wait)
    except ValueError as error:
        raise UsageError(f"--max-wait {error}.") from None
    configure_logging(log_level, log_format)
    with server.listen(host, port) as listener, stores.served_store_url(file) as url:
        server.serve(url, listener, max_wait=limit)


@commands.group()
def token() -> None:
    """Make, list and revoke tokens for the API and the web pages."""


@token.command()
@click.option(
    "--role",
    type=click.Choice(["read", "run", "ingest", "admin"]),
    required=True,
    help="`run` includes `read`, and `admin` includes every role.",
)
@click.option("--name", default="", show_default=False, help="Who or what it is for.")
@options.file
@options.json
def create(role: "Role", name: str, file: Path, json: bool) -> None:
    """Make a token. It is shown this once."""
    from ..service import stores, tokens

    with stores.open_store(file) as conn:
        made, secret = tokens.create(conn, role, name)
    if json:
        print_json({"token": secret} | _described(made))
    else:
        print(secret)
        click.echo(f"Keep it now: it is not shown again. To end it: rowcall token revoke {made.id}", err=True)


@token.command("list")
@options.file
@options.json
def list_tokens(file: Path, json: bool) -> None:
    """List tokens, without their secrets."""
    from ..service import stores, tokens

    with stores.open_store(file) as conn:
        found = [_described(each) for each in tokens.every(conn)]
    if json:
        for each in found:
            print_json(each)
    elif found:
        print_table(list(found[0]), [[value or "" for value in each.values()] for each in found])
    else:
        print("No tokens yet. Make one with: rowcall token create --role ROLE")


@token.command()
@click.argument("token_id", metavar="ID", help="As `rowcall token list` shows it.")
@options.file
@options.json
def revoke(token_id: str, file: Path, json: bool) -> None:
    """End a token, from its next request."""
    from ..service import stores, tokens

    with stores.open_store(file) as conn:
        revoked = tokens.revoke(conn, token_id)
    if json:
        print_json(_described(revoked))
    else:
        print(f"Revoked {revoked.id}.")


def _described(token: "Token") -> dict[str, Any]:
    times = {"created_at": token.created_at, "revoked_at": token.revoked_at}
    written = {name: time and time.isoformat(timespec="seconds") for name, time in times.items()}
    return {"id": token.id, "role": token.role, "name": token.name} | written
