"""The local stack on machines that differ: users, paths, locales and what is installed."""

import io
import json
import os
import pwd
import shutil
import stat
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import pytest

from rowcall.records.errors import Unavailable
from rowcall.service.local import attach, binaries
from rowcall.service.local.home import Home
from support.cluster import ROWCALL
from support.local import programs_without_redis
from support.postgres import Database
from support.processes import PATIENCE_SECONDS


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_without_redis_the_file_transport_carries_the_run(local, tmp_path):
    assert local.command("run", "orders", PATH=programs_without_redis(tmp_path)).returncode == 0

    assert not (local.home / "stack" / "redis.log").exists()
    assert local.processes() == []
    assert local.has_every_row()


@pytest.mark.parametrize("folder", ["a long, long way down/" * 8 + "it's 100% café"], ids=["long and odd"])
def test_home_can_have_any_path(local):
    assert local.command("run", "orders").returncode == 0
    assert local.has_every_row()


def test_an_unprivileged_user_can_run(local):
    prefix = []
    if os.geteuid() == 0:
        nobody = pwd.getpwnam("nobody")
        os.chown(local.directory, nobody.pw_uid, nobody.pw_gid)
        # The capability lets it reach a Python and a checkout that only root can read.
        identity = [f"--reuid={nobody.pw_uid}", f"--regid={nobody.pw_gid}", "--clear-groups"]
        prefix = ["setpriv", *identity, "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]

    run = local.popen([*prefix, *ROWCALL, "run", "orders", "--json"], {"PYTHONDONTWRITEBYTECODE": "1"})
    out, err = run.communicate(timeout=PATIENCE_SECONDS)

    assert run.returncode == 0, err
    assert json.loads(out)["counts"]["delivered"] == 100
    assert {path.stat().st_uid for path in local.home.rglob("*")} == {local.directory.stat().st_uid} != {0}
    assert local.processes() == []


def test_postgres_is_never_root_and_nothing_is_open_to_other_users(local):
    local.directory.chmod(0o700)

    with attach(local.home, worker=False) as stack:
        assert 0 not in local.server("postgres -D").uids()
        assert Database(stack.database_url).query("SHOW listen_addresses") == [{"listen_addresses": ""}]
        assert local.socket_folder().stat().st_uid == os.geteuid()
        assert mode(local.socket_folder()) == mode(local.home) == mode(local.directory) == 0o700

    assert (local.home / ".gitignore").read_text() == "*\n"


def test_a_home_that_holds_the_users_files_is_left_as_it_is(local):
    local.home = local.directory
    local.home.chmod(0o755)

    with attach(local.home, worker=False):
        assert (mode(local.home), mode(local.home / "stack")) == (0o755, 0o700)
        assert not (local.home / ".gitignore").exists()


def test_urls_stay_the_same_until_someone_takes_the_socket_folders_name(local):
    with attach(local.home, worker=False) as first:
        folder = local.socket_folder()
    with attach(local.home, worker=False) as second:
        assert second == first

    folder.symlink_to(local.directory)
    try:
        with attach(local.home, worker=False) as third:
            assert str(folder) not in third.database_url
    finally:
        folder.unlink()
    assert (local.directory / "rowcall.yaml").exists()


def test_a_copied_home_has_its_own_stack(local, tmp_path):
    with attach(local.home, worker=False):
        pass
    shutil.copytree(local.home, tmp_path / "copy")

    with attach(local.home, worker=False) as original, attach(tmp_path / "copy", worker=False) as copy:
        Database(copy.warehouse_url).query("CREATE TABLE added (id int)")
        assert Database(original.warehouse_url).rows("added") is None


def test_psql_finds_durable_utf8_databases_whatever_the_environment(local, monkeypatch):
    for name, value in {"LC_ALL": "POSIX", "PGPORT": "1", "PGUSER": "other", "PGDATA": "/nowhere"}.items():
        monkeypatch.setenv(name, value)
    psql = binaries.find_postgres(Home(local.home)) / "psql"
    question = "SELECT current_setting('server_encoding'), current_setting('fsync'), ascii(upper(chr(233)))"

    with attach(local.home, worker=False) as stack:
        for url in (stack.database_url, stack.warehouse_url):
            assert subprocess.check_output([psql, "-XAtc", question, url], text=True) == "UTF8|on|201\n"


def test_a_home_that_cannot_be_made_is_reported(local):
    with pytest.raises(Unavailable, match="ROWCALL_HOME"), attach(local.directory / "rowcall.yaml/x", worker=False):
        pass


@pytest.fixture
def download_cache(monkeypatch):
    """In a folder that Postgres's account can enter, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as name:
        monkeypatch.setattr(binaries, "cache_folder", lambda: Path(name))
        yield Path(name)


@pytest.fixture
def hidden_postgres(local, monkeypatch, download_cache):
    """The installed programs, which the stack can no longer find."""
    programs = binaries.find_postgres(Home(local.home))
    monkeypatch.setenv("PATH", str(local.directory))
    monkeypatch.setattr(binaries, "POSTGRES_FOLDERS", ())
    return programs


def test_without_postgres_one_message_says_how_to_get_it(local, hidden_postgres, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)

    with pytest.raises(Unavailable, match=r"apt-get install.*`local` extra"), attach(local.home, worker=True):
        pass

    assert local.processes() == []


def test_data_of_a_postgres_that_is_gone_is_named_and_kept(local, download_cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    version = local.home / "stack" / "postgres" / "PG_VERSION"
    version.parent.mkdir(parents=True)
    version.write_text("99\n")

    with pytest.raises(Unavailable, match="written by Postgres 99"), attach(local.home, worker=False):
        pass

    assert version.exists()


def test_the_local_extra_downloads_postgres_once(local, hidden_postgres, tmp_path, monkeypatch):
    channel = channel_with_postgres(tmp_path / "channel", hidden_postgres)
    monkeypatch.setattr(binaries, "CONDA_CHANNEL", channel.as_uri())

    with attach(local.home, worker=False) as stack:
        assert Database(stack.warehouse_url).query("SELECT 1 AS one") == [{"one": 1}]

    shutil.rmtree(channel)
    with attach(tmp_path / "another home", worker=False) as stack:
        assert Database(stack.warehouse_url).query("SELECT 1 AS one") == [{"one": 1}]


def test_a_failed_download_is_reported_with_its_log(local, hidden_postgres, tmp_path, monkeypatch):
    monkeypatch.setattr(binaries, "CONDA_CHANNEL", (tmp_path / "no channel").as_uri())

    with pytest.raises(Unavailable, match=r"download\.log"), attach(local.home, worker=False):
        pass


def channel_with_postgres(channel, installed):
    """A conda channel on disk with one package, whose programs call the installed ones."""
    index = {"name": "postgresql", "version": f"{binaries.DEFAULT_POSTGRES}.0", "build": "0", "build_number": 0}
    index |= {"subdir": "noarch", "noarch": "generic", "depends": []}
    programs = {f"bin/{name}": f'#!/bin/sh\nexec {installed / name} "$@"\n' for name in ("initdb", "postgres")}
    files = programs | {"info/index.json": json.dumps(index), "info/files": "\n".join(programs)}
    package = channel / "noarch" / f"postgresql-{index['version']}-0.tar.bz2"
    package.parent.mkdir(parents=True)
    with tarfile.open(package, "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    package.with_name("repodata.json").write_text(json.dumps({"packages": {package.name: index}}))
    return channel
