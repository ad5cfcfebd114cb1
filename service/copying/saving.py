"""Adding a copy's syncs to a project file. The text that is there stays as it is, comments and all."""

import os
import re
import shutil
import textwrap
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import yaml

from ...config.secrets import NAMED_VALUE, SECRET_NAME
from ...records.errors import UsageError
from .. import projects
from .defining import Definition

_PASSWORD = re.compile(r"(^[\w+]+://[^/:@]*:)[^/]+@")
_ONLY_A_USER = re.compile(r"(^https?://)[^/:@]+@")  # Its name is then the key.


class Saving(NamedTuple):
    """A project file's next content."""

    content: bytes
    names: list[str]
    variables: list[str]  # Those that stand for the passwords.


def prepare(file: Path, name: str, definitions: Mapping[str, Definition]) -> Saving:
    """Work out the file with these syncs in it, and check it. Nothing is written."""
    if not re.fullmatch(r"\w[\w.-]*", name):
        raise UsageError("--save takes a name for the sync, of letters, digits, dots, dashes and underscores.")
    variables: list[str] = []
    syncs = {
        "_".join([name, *re.findall(r"[\w.-]+", table)]): _without_secrets(definition, name, variables)
        for table, definition in definitions.items()
    }
    if len(syncs) < len(definitions):
        raise UsageError("Two files would give their syncs one name. Save them one at a time, with --table.")
    content = _with_syncs(_text_of(file), syncs, file).encode()
    projects.load(file, content)
    return Saving(content, list(syncs), list(dict.fromkeys(variables)))


def write(file: Path, saving: Saving) -> None:
    target = file.resolve()  # A symbolic link stays one.
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.touch()
        with suppress(FileNotFoundError):
            shutil.copymode(target, draft)
        draft.write_bytes(saving.content)
        draft.replace(target)
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(f"Cannot write {file}: {error.strerror}.") from None


def _without_secrets(definition: Definition, name: str, variables: list[str]) -> Definition:
    """The definition with a variable in place of each password. Their names are added to `variables`."""

    def reference(side: str, what: str) -> str:
        variables.append(re.sub(r"(?a)\W|^(?=\d)", "_", f"{name}_{side}_{what}").upper())
        return f"${{{variables[-1]}}}"

    def cleaned(side: str, url: str) -> str:
        for pattern in (_PASSWORD, _ONLY_A_USER):
            url, found = pattern.subn(lambda it: f"{it[1]}{reference(side, 'password')}@", url)
            if found:
                break
        return NAMED_VALUE.sub(lambda it: f"{it[1]}={reference(side, it[1])}" if _is_secret(it[1]) else it[0], url)

    ends = {
        side: {key: cleaned(side, it) if key in ("url", "path") and "://" in it else it for key, it in end.items()}
        for side, end in definition.items()
        if side in ("source", "destination")
    }
    return definition | ends


def _is_secret(option: str) -> bool:
    return option == "pwd" or (bool(SECRET_NAME.search(option)) and not re.fullmatch(r"ssl_?key", option))


def _text_of(file: Path) -> str:
    try:
        return file.read_bytes().decode()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise UsageError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not plain text in UTF-8. Save it in that encoding.") from None


def _with_syncs(text: str, syncs: Mapping[str, Definition], file: Path) -> str:
    """The text with these syncs after its others. It is read again, to be sure that nothing else has changed."""
    with suppress(yaml.YAMLError, TypeError, AttributeError, ValueError, RecursionError):
        before = yaml.safe_load(text) or {}
        held = before.get("syncs") or {}
        if taken := [name for name in syncs if held.get(name, syncs[name]) != syncs[name]]:
            raise UsageError(f"{file} already has a sync named {taken[0]}. Give --save another name.")
        new = {name: sync for name, sync in syncs.items() if name not in held}
        changed = _inserted(text, yaml.safe_dump(new, sort_keys=False, allow_unicode=True, width=1000)) if new else text
        if yaml.safe_load(changed) == before | {"syncs": held | new}:
            return changed
    raise UsageError(
        f"Cannot add to {file}, so it was left as it is. It must be valid YAML, with each sync on lines of its own "
        "under `syncs:`. Mend it, or name another file with -f."
    )


def _inserted(text: str, block: str) -> str:
    root, newline = yaml.compose(text, yaml.SafeLoader), "\r\n" if "\r\n" in text else "\n"
    lines = (text + newline * (text[-1:] not in ("", "\n"))).splitlines(keepends=True)
    entries = root.value if isinstance(root, yaml.MappingNode) else []
    syncs = next((value for key, value in entries if key.value == "syncs"), None)
    has_others = isinstance(syncs, yaml.MappingNode) and syncs.value
    block = textwrap.indent(block, " " * (syncs.value[0][0].start_mark.column if syncs and has_others else 2))
    if syncs is None:
        end, block = len(lines), f"syncs:\n{block}"
    else:
        later = (key.start_mark.line for key, _ in entries if key.start_mark.line > syncs.start_mark.line)
        end = next(later, len(lines))
        while re.match(r"#|\s*$|\.\.\.", lines[end - 1]):  # These belong to what follows.
            end -= 1
    return "".join([*lines[:end], block.replace("\n", newline), *lines[end:]])
