"""Carrying out one step of `then`."""

from ..config.steps import Step
from .context import Context
from .shared.databases import Interrupter


def carry_out(step: Step, context: Context, interrupter: Interrupter) -> None:
    """Run the step to its end, unless another thread interrupts it. Raises StepFailed where it fails."""
    if step.sql is None:
        from .shared.command_step import run_command

        run_command(step, context, interrupter)
        return
    if context.sync.destination.type == "postgres":
        from .postgres.step import run_sql
    else:
        from .sql.step import run_sql
    filled = context.secrets.resolve({"url": context.sync.destination.settings["url"], "sql": step.sql})
    run_sql(filled["url"], filled["sql"], context, interrupter)
