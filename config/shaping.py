"""Checks on a sync's shaping that need more than one of its keys. All raise ValueError."""

from .reader import suggest
from .references import names_in
from .sync import Sync


def check_shaping(sync: Sync) -> None:
    for name in set(sync.drop) - sync.add.keys():
        if name in sync.key or name in sync.within:
            raise ValueError(f"has `{name}` in `drop`, but also in `{'key' if name in sync.key else 'within'}`")
    for name in (*sync.key, *sync.within) if sync.names else ():
        if (final := sync.shaping.name_of(name)) != name:
            raise ValueError(f"has `names`, so `key` and `within` use the final names: write `{final}` for `{name}`")
    for name in (*sync.key, *sync.within):
        if sync.on_inexact.get(name, "fail") != "fail":
            raise ValueError(f"has `{name}` in `on_inexact`, but a field of `key` or `within` must arrive exactly")
    if sync.on_delete == "clear" and (sync.flatten or sync.names):
        raise ValueError("cannot have `flatten` or `names` with `on_delete: clear`; name each field in `columns`")
    if sync.unnest and len(sync.unnest.parent) > 1 and not sync.key:
        raise ValueError("needs a `key`, since `unnest.parent` has several fields. Name those that identify the parent")
    for key, text in sync.shaping.expressions.items():
        _check_expression(sync, key, text)


def _check_expression(sync: Sync, key: str, text: str) -> None:
    from ..records.expressions import Expression

    expression, (block, _, name) = Expression(text), key.partition(".")
    for unknown in sorted(expression.parameters - sync.parameters.keys()):
        hint = suggest(unknown, sync.parameters)
        raise ValueError(f"has param('{unknown}') in `{key}`, which is not declared under `parameters`. {hint}")
    if expression.names_the_file and sync.source.type != "file":
        raise ValueError(f"has source_file() in `{key}`, which needs a `file` source")
    if names_in(expression.field_names):
        raise ValueError(f"cannot take ${{NAME}} as the name of a field in `{key}`; use a parameter")
    if not all(map(names_in, expression.fixed_hmac_keys)):
        raise ValueError(
            f"must take the key of hmac() in `{key}` from a variable, as in hmac(email, '${{SALT}}'), since "
            "expressions and parameters are stored and shown"
        )
    if block == "where":
        return
    for variable in names_in(expression.texts_shown):
        raise ValueError(
            f"would put ${{{variable}}} itself into the rows with `{key}`, and rows are stored and shown. Use a "
            "variable only in hmac(), sha256() or a comparison, and a parameter for a value that is no secret"
        )
    if expression.varies_by_run and block == "unnest":
        raise ValueError(f"cannot have run_id() or loaded_at() in `{key}`; use `add`")
    if expression.varies_by_run and text in sync.shaping.key_expressions:
        raise ValueError(f"has `{name}` in `key`, but run_id() and loaded_at() give it a new value in each run")
    if expression.varies_by_run and expression.reads_the_row and (sync.remembers or sync.mode.keeps_versions):
        raise ValueError(
            f"mixes run_id() or loaded_at() with the row's fields in `{key}`, so a change to those could not be told "
            "from a new run. Give it a column of its own"
        )
    nested = [".".join(use.path) for use in expression.uses if len(use.path) > 1]
    if block == "add" and name in nested and name not in sync.drop:
        raise ValueError(
            f"has `{key}`, which makes a new column and leaves the nested field as it is. Put `{name}` in `drop` too"
        )
