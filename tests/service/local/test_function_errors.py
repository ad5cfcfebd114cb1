"""What a user's function raises is shown on the terminal of whoever ran it, and kept nowhere."""

import os
import pty
import subprocess
from contextlib import suppress

from support.cluster import ROWCALL
from support.processes import child_environment

PROJECT = """
syncs:
  orders:
    source: {type: python, function: "shop:rows", config: {token: "${SHOP_TOKEN}"}}
    destination: {type: file, path: orders.jsonl}
    mode: append
"""
MODULE = "def rows(config):\n  raise KeyError('customer' + '_id', config['token'], chr(27) + 'x' * 5000)"


def on_a_terminal(local, *arguments):
    ours, theirs = pty.openpty()
    variables = child_environment({"SHOP_TOKEN": "first-secret"})
    with subprocess.Popen([*ROWCALL, *arguments], cwd=local.directory, env=variables, stdout=theirs):
        os.close(theirs)
        shown = b""
        with suppress(OSError), os.fdopen(ours, "rb", buffering=0) as terminal:
            while piece := terminal.read(4096):
                shown += piece
    return shown.decode()


def test_it_is_shown_redacted_and_clipped_on_a_terminal_only_and_never_stored(local):
    (local.directory / "rowcall.yaml").write_text(PROJECT)
    (local.directory / "shop.py").write_text(MODULE)
    assert local.hold(worker=True).stdout.readline()
    shown = on_a_terminal(local, "run", "orders", "--job-run-id", "one")
    assert "KeyError: ('customer_id', '***', '\\x1bxxx" in shown.replace("${SHOP_TOKEN}", "***")
    assert len(shown) < 2000

    piped = local.command("resume", "one")
    assert "raised KeyError at shop.py" in piped.out
    assert "customer_id" not in piped.out + piped.err + on_a_terminal(local, "resume", "one", "--json")
    assert "customer_id" in on_a_terminal(local, "resume", "one")
    local.command("settings", "set", "blocked_workspaces", "default")
    assert "customer_id" not in on_a_terminal(local, "resume", "one")
    assert subprocess.run(["grep", "-rq", "customer_id", local.home]).returncode != 0
