"""Staging: a run's hidden folder beside or inside the destination.

.rowcall-<sync>/<generation>/run                  proves that a worker sees the folder that was prepared
                            /<slice>/...          parts, and their holders' notes
                            /publishers/<token>-  one for each draft, so that a later publisher can revoke it

Nothing can stop a replaced lease holder from writing one more part. So each holder first leaves a note of whose
batches it builds on, and how many. Only the chain of notes from the newest holder counts, and no late part is in it.
"""

import posixpath
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from ....records.errors import LeaseLost, Unproven
from ...context import Context
from .folders import STAGING_PREFIX, Folders
from .parts import Part

_RUN = "run"
_PUBLISHERS = "publishers"
_PART = "{batch}-{token}.part"
_NOTE = re.compile(r"(\d+)-follows-(\d+)-after-(\d+)")


def unseen_folder(where: str) -> str:
    return (
        f"A worker cannot see the run's `.rowcall-` folder {where}. Either it was removed, or the "
        "workers do not share that path. Use a disk that all of them mount, or s3://, then resume the run."
    )


class Staging:
    """One run's staging, under the folder `parent`. `when_lost` is the error's message should it go missing.

    `revoke` is given the run's folder and a publisher's handle, and sees that this publisher can never commit. It
    returns False if it is too late, since the run has been published.
    """

    def __init__(
        self, folders: Folders, parent: str, context: Context, *, revoke: Callable[[str, str], bool], when_lost: str
    ) -> None:
        self._folders = folders
        self._fs = folders.fs
        self._revoke_draft = revoke
        self._when_lost = when_lost
        self._signature = ""
        self._generation = context.generation
        self._root = posixpath.join(parent, f"{STAGING_PREFIX}{context.staging_id}")
        self.folder = f"{self._root}/{context.generation}"
        self._slice = self._token = self._batches = 0

    def create(self, notes: bytes) -> None:
        self._folders.make_folder(self.folder)
        if not self._fs.isfile(f"{self.folder}/{_RUN}"):
            self._folders.put(f"{self.folder}/{_RUN}", notes)

    def notes(self) -> bytes:
        """The notes on the destination that `create` stored."""
        with self.expecting_the_folder():
            return bytes(self._fs.cat_file(f"{self.folder}/{_RUN}"))

    def drop(self, *, this_one_too: bool) -> None:
        for name in self._names(self._root):
            if name.isdecimal() and int(name) < self._generation + this_one_too:
                folder = f"{self._root}/{name}"
                with suppress(FileNotFoundError):
                    self._fs.rm_file(f"{folder}/{_RUN}")  # First, so that late writers take their files back.
                for publisher in self._publishers(folder):
                    with suppress(FileNotFoundError):
                        self._revoke(folder, publisher)
                self._folders.remove_folder(folder)

    def take_over(self, slice_number: int, token: int) -> bytes | None:
        """Become the slice's holder, and return the sealed outcome of its last staged batch."""
        holder, parts = self._valid_parts(slice_number)
        if holder > token:
            raise LeaseLost
        self._slice, self._token, self._batches = slice_number, token, len(parts)
        if holder < token:
            self._put(f"{slice_number}/{token}-follows-{holder}-after-{self._batches}", b"")
        return parts[-1].read()[1] if parts else None

    def add(self, part: bytes) -> None:
        self._put(f"{self._slice}/{_PART.format(batch=self._batches + 1, token=self._token)}", part)
        self._batches += 1

    def parts(self) -> list[Part]:
        """Every part that counts, in source order."""
        slices = sorted(int(name) for name in self._names(self.folder) if name.isdecimal())
        return [part for number in slices for part in self._valid_parts(number)[1]]

    def sign_in(self, token: int, handle: str) -> bool:
        """Become the one publisher that can still commit. False if an earlier one already has.

        A publisher signs in before it looks for others. So of any two, the later revokes the earlier's draft, or the
        earlier sees the later and stops.
        """
        self._signature = own = f"{token}-{uuid.uuid4().hex}"
        self._put(f"{_PUBLISHERS}/{own}", handle.encode())
        others = {name: held for name, held in self._publishers(self.folder).items() if name != own}
        if any(held > token for held in others.values()):
            raise LeaseLost
        revoked = [self._revoke(self.folder, name) for name in others]
        return all(revoked)

    def sign_out(self) -> None:
        """Spare later publishers from revoking this one, which will not commit."""
        with suppress(FileNotFoundError):
            self._fs.rm_file(f"{self.folder}/{_PUBLISHERS}/{self._signature}")

    def _publishers(self, folder: str) -> dict[str, int]:
        tokens = {name: name.partition("-")[0] for name in self._names(f"{folder}/{_PUBLISHERS}")}
        return {name: int(token) for name, token in tokens.items() if token.isdecimal()}

    def _revoke(self, folder: str, publisher: str) -> bool:
        return self._revoke_draft(folder, self._fs.cat_file(f"{folder}/{_PUBLISHERS}/{publisher}").decode())

    def _put(self, name: str, data: bytes) -> None:
        with self.expecting_the_folder():
            self._folders.put(f"{self.folder}/{name}", data)
            try:
                self._fs.info(f"{self.folder}/{_RUN}")
            except FileNotFoundError:
                self._fs.rm_file(f"{self.folder}/{name}")
                raise

    def _valid_parts(self, slice_number: int) -> tuple[int, list[Part]]:
        """The slice's newest holder and the parts that count, in order. The names in its folder tell both."""
        folder = f"{self.folder}/{slice_number}"
        present = set(self._names(folder))
        notes = {int(note[1]): (int(note[2]), int(note[3])) for note in map(_NOTE.fullmatch, present) if note}
        holder = token = max(notes, default=0)
        last = notes[token][1] if notes else 0
        while _PART.format(batch=last + 1, token=token) in present:
            last += 1
        names: list[str] = []
        while token in notes:
            follows, after = notes.pop(token)
            names += [_PART.format(batch=batch, token=token) for batch in range(last, after, -1)]
            token, last = follows, after
        return holder, [Part(self._fs, f"{folder}/{name}") for name in reversed(names)]

    def _names(self, folder: str) -> list[str]:
        try:
            return [posixpath.basename(path) for path in self._fs.ls(folder, detail=False)]
        except FileNotFoundError:
            return []

    @contextmanager
    def expecting_the_folder(self) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            # Starting over could succeed by chance, and leave the file on whichever machine came last.
            raise Unproven("staging_lost", self._when_lost) from None
