"""Commands about the project file, and for those who write one."""

import sys
from collections.abc import Sequence
from pathlib import Path

import click

from ..records.wording import counted
from . import options
from .options import Group
from .output import print_json

commands = Group()


@commands.command()
@options.file
def init(file: Path) -> None:
    """Write an example project file."""
    from ..service import projects

    projects.init(file)
    flag = "" if file == options.DEFAULT_FILE else f" -f {file}"
    print(f"Wrote {file}. Point it at your API, or try it as it is:\n")
    print("  rowcall demo --serve    # in another terminal")
    print(f"  rowcall run orders{flag}")
    print("\nThe example asks to keep the text of errors, which may hold personal data. To allow that:\n")
    print(f"  rowcall settings set capture_error_detail true{flag}")


@commands.command()
@options.file
@options.json
def check(file: Path, json: bool) -> None:
    """Check the project file, and that its variables are set. Connects to nothing."""
    from ..config.environment import cluster_database_url
    from ..config.ordering import in_order
    from ..service import projects

    project = projects.load(file)
    syncs = [project.usable[name] for name in in_order(project.syncs, project.after)]
    if not cluster_database_url():
        projects.require_variables(syncs)
    elif unset := projects.unset_variables(syncs):
        print(f"Not set here, so make sure that the workers have: {', '.join(unset)}", file=sys.stderr)
    for sync in syncs:
        if json:
            after = {"after": sync.after} if sync.after else {}
            print_json({"sync": sync.name, "connection": sync.connection, "mode": sync.mode} | after)
        else:
            order = f", after {' and '.join(sync.after)}" if sync.after else ""
            steps = f", then {counted(len(sync.then), 'step')}" if sync.then else ""
            print(f"{sync.name}: {sync.source.type} to {sync.destination.type}, {sync.mode}{order}{steps}")
    if not json:
        print(f"{file} is valid.")


@commands.command()
def schema() -> None:
    """Print a JSON Schema of the project file, for editors. It covers installed plug-ins."""
    from ..service import projects

    print(projects.schema())


@commands.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), help="The shell to complete in.")
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    """Print a script that completes commands, options and syncs.

    \b
    bash: add to ~/.bashrc   eval "$(rowcall completion bash)"
    zsh:  add to ~/.zshrc    eval "$(rowcall completion zsh)"
    fish: rowcall completion fish > ~/.config/fish/completions/rowcall.fish
    """
    from click.shell_completion import shell_complete

    shell_complete(context.find_root().command, {}, "rowcall", "_ROWCALL_COMPLETE", f"{shell}_source")


@commands.command()
@options.file
@click.option("--prune", is_flag=True, help="Stop the schedules and ingestion of syncs that the file no longer has.")
@click.option("--from-workspace", metavar="NAME", help="Take over the file's syncs from that workspace.")
@options.json
def apply(file: Path, prune: bool, from_workspace: str | None, json: bool) -> None:
    """Store the file's syncs as the current definitions. Live runs keep theirs."""
    from ..service import change_capture, projects, stores

    syncs = list(projects.load(file).syncs.values())
    with stores.open_store(file) as conn:
        absent = stores.apply_project(conn, syncs, prune=prune, from_workspace=from_workspace)
        slots = change_capture.slots_of(conn, [*(absent if prune else ()), *(it.name for it in syncs if not it.cdc)])
    if json:
        for sync in syncs:
            print_json({"sync": sync.name})
    else:
        print(f"Applied {counted(len(syncs), 'sync')}: {', '.join(sync.name for sync in syncs)}")
    if absent and not prune:
        warn_of_absent_syncs(absent, file)
    elif absent and json:
        for name in absent:
            print_json({"sync": name, "pruned": True})
    elif absent:
        print(f"Pruned {counted(len(absent), 'sync')}: {', '.join(absent)}. Their runs and owed rows are kept.")
    for name, slot in slots.items():
        print(
            f"Nothing reads the replication slot {slot} of {name} now, so its source keeps ever more log. There, run: "
            f"SELECT pg_drop_replication_slot('{slot}'); DROP PUBLICATION {slot};",
            file=sys.stderr,
        )


def warn_of_absent_syncs(absent: Sequence[str], file: Path) -> None:
    print(
        f"Applied earlier, and no longer in {file}: {', '.join(absent)}. "
        "Their schedules and ingestion go on until `rowcall apply --prune`.",
        file=sys.stderr,
    )
