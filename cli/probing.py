"""The command that works out a source block for an API."""

import sys
from collections.abc import Sequence

import click

from . import options
from .options import Group
from .output import print_json, printable

commands = Group()


@commands.command()
@click.argument("url", help="An address that lists rows.")
@click.option("--header", "headers", multiple=True, metavar="'NAME: VALUE'", help="Send this header.")
@click.option("--auth-env", metavar="NAME", help="The variable that holds a bearer token.")
@options.json
def probe(url: str, headers: Sequence[str], auth_env: str | None, json: bool) -> None:
    """Work out the source block for an API.

    Makes a few GET requests, and prints a block that reads it.

    Exits with 1 if it cannot tell how to read every row.
    """
    import yaml

    from ..service import probes

    finding = probes.probe(url, headers, auth_env)
    if json:
        print_json({"source": finding.source, "key": finding.key, "notes": finding.notes})
    elif finding.source:
        print("".join(f"# {printable(note)}\n" for note in finding.notes), end="")
        print(yaml.safe_dump({"source": finding.source}, sort_keys=False), end="")
        if finding.key:
            print("key:", yaml.safe_dump(finding.key, default_flow_style=True), end="")
    else:
        print("\n".join(map(printable, finding.notes)), file=sys.stderr)
    sys.exit(0 if finding.source else 1)
