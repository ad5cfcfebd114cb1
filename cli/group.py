"""Where Rowcall's groups of commands differ from Click's."""

from typing import Any

import click

_INTERRUPTED = 130  # As a shell reports it. Click's own code is 1, which says that a run failed.


class Group(click.Group):
    group_class = type  # Click's way to say that subgroups are of this class too.

    def list_commands(self, ctx: click.Context) -> list[str]:
        """In the order of their definition, which is that of their use."""
        return list(self.commands)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
