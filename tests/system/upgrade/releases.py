"""The releases whose stored data today's code must open, each kept as an archive of its source.

To add one, list its commit in RELEASES and run this file. The archives let the tests run without git history.
"""

import io
import lzma
import subprocess
import tarfile
import tomllib
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]


@dataclass(frozen=True)
class Release:
    version: str
    commit: str

    @property
    def archive(self):
        return HERE / "archives" / f"rowcall-{self.version}.tar.xz"

    def unpack(self, folder):
        """Unpack the archive, and return the variables under which Python imports it in place of today's code."""
        for name, content in self.archived_files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return {"PYTHONPATH": str(folder)}

    def archived_files(self):
        return _files_in(self.archive.read_bytes())

    def is_in_history(self):
        try:
            _git("cat-file", "-e", self.commit)
        except (FileNotFoundError, subprocess.CalledProcessError):
            return False
        return True

    def committed_files(self):
        """The commit's packages and entry points, laid out as an installer would."""
        pyproject = tomllib.loads(_git("show", f"{self.commit}:pyproject.toml").decode())
        files = {
            f"{package.replace('.', '/')}/{name}": content
            for package, folder in pyproject["tool"]["setuptools"]["package-dir"].items()
            for name, content in _files_in(_git("archive", f"{self.commit}:{folder}")).items()
        }
        version, groups = pyproject["project"]["version"], pyproject["project"]["entry-points"]
        lines = []
        for group, points in groups.items():
            lines += [f"[{group}]\n", *(f"{name} = {target}\n" for name, target in points.items())]
        return files | {
            f"rowcall-{version}.dist-info/METADATA": f"Name: rowcall\nVersion: {version}\n".encode(),
            f"rowcall-{version}.dist-info/entry_points.txt": "".join(lines).encode(),
        }

    def write_archive(self):
        """Names are sorted and carry no time or owner, so that a commit always gives the same archive."""
        with lzma.open(self.archive, "wb") as file, tarfile.open(fileobj=file, mode="w") as tar:
            for name, content in sorted(self.committed_files().items()):
                member = tarfile.TarInfo(name)
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


RELEASES = [Release("0.1.0", "28e17e7c72a548bf57e2b16d6cf77a4c29c13fc5")]


def _git(*arguments):
    return subprocess.run(["git", *arguments], cwd=ROOT, check=True, capture_output=True).stdout


def _files_in(archive):
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar if member.isfile()}


if __name__ == "__main__":
    for release in RELEASES:
        release.write_archive()
        print(release.archive.relative_to(ROOT))
