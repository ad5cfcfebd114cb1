"""Where `${NAME}` gets its value: the environment, or else the `.env` file beside the project file."""

import logging
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

log = logging.getLogger(__name__)


class Variables(Mapping[str, str]):
    """One project's variables. Its file is read at most once, and only for a name that the environment lacks."""

    def __init__(self, directory: str) -> None:
        self._file = Path(directory, ".env")

    def __getitem__(self, name: str) -> str:
        return os.environ[name] if name in os.environ else self._in_file[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._in_file | dict(os.environ))

    def __len__(self) -> int:
        return len(list(iter(self)))

    @cached_property
    def _in_file(self) -> dict[str, str]:
        try:
            with self._file.open(encoding="utf-8-sig", errors="surrogateescape") as stream:
                from dotenv import dotenv_values

                found = dotenv_values(stream=stream, interpolate=False)  # A password may hold `${`.
        except (FileNotFoundError, IsADirectoryError):  # A virtual environment often has this name.
            return {}
        except OSError as error:
            log.warning(f"Cannot read {self._file}: {error.strerror}.")
            return {}
        return {name: value for name, value in found.items() if value is not None and not name.startswith("ROWCALL_")}
