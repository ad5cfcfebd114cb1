"""`rowcall copy`: its addresses, what it refuses to replace, and saving it."""

import json
import re
from pathlib import Path

import pytest
import yaml

from rowcall.records.errors import UsageError
from rowcall.service.copying import defining, saving
from rowcall.service.copying.addresses import read_address
from support.databases import Databases
from support.mariadb import running_mariadb
from support.paths import ROOT
from support.sql_destination import Database

FILE = Path("rowcall.yaml")
PASSWORD = "s3cret-word"


@pytest.fixture(autouse=True)
def here(project, monkeypatch):
    monkeypatch.chdir(project.file.parent)
    Path("people.csv").write_text("id,name\n1,Ann\n2,Bo\n")


def asked(source, destination, **options):
    return defining.Copy(read_address(source, "source"), read_address(destination, "destination"), **options)


def defined(source, destination, **options):
    return defining.definitions_of(asked(source, destination, **options), FILE)


def sync_of(source, destination, **options):
    copy = asked(source, destination, **options)
    [sync] = defining.syncs_of(copy, list(defining.definitions_of(copy, FILE).values()), FILE)
    return sync


def test_addresses_become_the_blocks_of_a_sync():
    Database("duckdb", Path.cwd()).query("SELECT 1")
    Path("in").mkdir()
    for name in ("a.csv", "b.jsonl.gz", ".hidden.csv", "notes.md"):
        Path("in", name).touch()
    cases = [
        (
            ("postgres://u:p@ss@db/shop", "new.duckdb"),
            {},
            "postgresql://u:p%40ss@db/shop ['*'] duckdb:///new.duckdb main",
        ),
        (("mysql://db/shop", "out/"), {"tables": ["a.*"]}, "mysql+pymysql://db/shop ['a.*'] out/{schema}/{table}.csv"),
        (("shop.db", "s3://b/{table}.parquet"), {"table": "a/b"}, "duckdb:///shop.db a/b s3://b/a%2Fb.parquet"),
        (("postgres:///shop", "new.db"), {"table": "s.t"}, "postgresql:///shop s.t sqlite:///new.db t"),
        (("x.db", "y.db"), {"table": "t", "mode": "mirror"}, "sqlite:///x.db ['\"t\"'] sqlite:///y.db"),
        (("v1.2 ${HOME}.csv", "sqlite:////tmp/x"), {}, 'v1.2 $${HOME}.csv sqlite:////tmp/x "v1.2 $${HOME}"'),
        (("in", "new.db"), {}, "in/a.csv sqlite:///new.db a in/b.jsonl.gz sqlite:///new.db b"),
        (("in/{table}.csv", "in/{table}.jsonl"), {}, "in/a.csv in/a.jsonl"),
    ]
    for addresses, options, expected in cases:
        ends = (it[side] for it in defined(*addresses, **options).values() for side in ("source", "destination"))
        assert " ".join(str(value) for end in ends for name, value in end.items() if name != "type") == expected


def test_a_repeat_is_the_same_sync_whatever_its_password_or_spelling():
    name = sync_of("people.csv", "postgres://u:one@db/shop").name
    assert name == sync_of("./people.csv", "postgresql://u:two@db:5432/shop", mode="append").name
    assert name != sync_of("people.csv", "postgres://u:one@db/other").name


def test_bad_input_is_refused_without_its_password():
    Path("link.csv").symlink_to("people.csv")
    Path("hard.csv").hardlink_to("people.csv")
    Path("again").symlink_to(".")
    cases = [
        (f"postgress://u:{PASSWORD}@db/shop", "a.db", {}, "must be a path, or start with"),
        (f"postgres:/u:{PASSWORD}@db/shop", "a.db", {}, "neither a path nor a URL"),
        (f"host=db password={PASSWORD}", "a.db", {}, "neither a path nor a URL"),
        (f"postgres://u:12/{PASSWORD}@db/shop", "a.db", {}, "write / as %2F"),
        (f"postgres://u:a?{PASSWORD}@db/shop", "a.db", {}, "write / as %2F"),
        ("people.csv", f"https://u:{PASSWORD}@host/a.csv", {}, "The destination needs a local or s3://"),
        ("people.csv", "a.csv", {"mode": "upsert", "key": ["id"]}, "The destination cannot update rows in a file"),
        ("people.csv", "a.db", {"mode": "upsert"}, "The copy needs a `key`"),
        ("people.csv", "a.db", {"key": ["id"]}, "--key needs"),
        ("people.csv", "sqlite://", {}, "three slashes and a file"),
        ("*.csv", "a.db", {}, "Name the table"),
        ("a.db", "all.csv", {}, "One file cannot hold many tables"),
        ("a.db", "delta://lake", {}, "with a final slash"),
        (".", "a.db", {"tables": ["x*"]}, "No file matches `x*`. The source has hard, link and people."),
        *((source, "people.csv", {}, "is the source") for source in ("link.csv", "hard.csv", "again/people.csv", "l*")),
        ("*.csv", "again/new.csv", {"mode": "replace"}, "is the source"),
        ("{table}.csv", "old_{table}.csv", {}, "is the source"),
        ("people.csv", ".", {}, "is the source"),
        ("a.db", f"sqlite:///{Path.cwd()}/again/a.db", {}, "is the source"),
        ("s3://b/**/*.csv", "s3://b/all.csv", {}, "is the source"),
    ]
    for source, destination, options, words in cases:
        with pytest.raises(UsageError, match=re.escape(words)) as refusal:
            sync_of(source, destination, **options)
        assert PASSWORD not in str(refusal.value)


def test_a_server_is_asked_whether_it_is_the_source(postgres):
    one, other = postgres.create_database("one"), postgres.create_database("other")
    address = read_address(one.url, "source").text
    name = one.query("SELECT current_database() AS name")[0]["name"]
    with pytest.raises(UsageError, match="is the source"):
        defined(address, f"{other.url}{'&' if '?' in other.url else '?'}dbname={name}", mode="append")
    assert defined(address, other.url)


@pytest.mark.services
def test_mariadb_is_asked_too_and_a_pattern_may_name_the_destination(project):
    with running_mariadb() as server:
        server.query("CREATE DATABASE other", "CREATE TABLE t (id integer PRIMARY KEY)", "INSERT INTO t VALUES (1)")
        shop = server.url().replace("mysql+pymysql:", "mysql:")
        other = shop.replace("mysql:", "mariadb:").replace("/shop?", "/other?")
        for destination, tables in ((shop.replace("localhost", "alias"), []), (other, ["o*.t"])):
            with pytest.raises(UsageError, match="is the source"):
                defined(shop, destination, tables=tables)
        assert [project.command("copy", shop, other).returncode for _ in range(2)] == [0, 0]
        assert server.query("SELECT * FROM other.t") == [(1,)]


def test_a_database_is_copied_again_and_again_but_never_over_a_table_of_someone_else(project, postgres):
    both = Databases(project, postgres)
    both.fill("mine", "theirs")
    both.destination.query("CREATE TABLE theirs (id integer, name text); INSERT INTO theirs VALUES (9, 'kept')")
    source = f"{both.source.url}{'&' if '?' in both.source.url else '?'}password={PASSWORD}"
    first = project.command("copy", source, both.destination.url, "--json", "--save", "shop")
    assert (first.returncode, first.receipt["tables"]["public.mine"]["status"]) == (1, "completed")
    assert "did not make the table public.theirs" in first.receipt["error"]["message"]
    assert both.destination.rows("theirs") == [{"id": 9, "name": "kept"}]
    assert not FILE.exists()

    both.destination.query("DROP TABLE theirs")
    assert project.command("resume", first.receipt["job_run_id"]).returncode == 0
    both.source.query("UPDATE mine SET name = 'new'")
    again = project.command("copy", source, both.destination.url, "--json", "--save", "shop")
    assert (again.returncode, again.receipt["sync"]) == (0, first.receipt["sync"])
    both.assert_equal("mine", "theirs")
    assert "set SHOP_SOURCE_PASSWORD" in again.err
    assert PASSWORD not in first.out + first.err + again.out + again.err + FILE.read_text()
    assert project.command("check", variables={"SHOP_SOURCE_PASSWORD": PASSWORD}).returncode == 0


def test_a_file_is_replaced_only_while_it_is_as_a_copy_left_it(project):
    [example] = re.findall(r"^rowcall (copy people\S* \S+)", (ROOT / "README.md").read_text(), re.MULTILINE)
    arguments, target = example.split(), Path(example.split()[-1])
    assert [project.command(*arguments).returncode for _ in range(2)] == [0, 0]
    assert json.loads(target.read_text().splitlines()[0]) == {"id": "1", "name": "Ann"}
    target.write_text('{"mine": 1}\n')
    refused = project.command(*arguments)
    assert (refused.returncode, target.read_text()) == (1, '{"mine": 1}\n')
    assert "--mode replace" in refused.out + refused.err
    assert project.command(*arguments, "--mode", "replace").returncode == 0
    spare = project.command("copy", "a.csv", "b.csv", f"postgres://u:{PASSWORD}@db/shop")
    assert spare.returncode == 2
    assert PASSWORD not in spare.err


def test_the_rows_that_a_copy_owes_are_listed_and_sent_again(project):
    db = Database("sqlite", Path.cwd())
    db.query("CREATE TABLE people (id integer, name text UNIQUE)", "INSERT INTO people VALUES (9, 'Bo')")
    run = project.command("copy", "people.csv", "shop.db", "--mode", "append", "--json").receipt["job_run_id"]
    assert "duplicate_key" in project.command("failures", run).out
    db.query("DELETE FROM people WHERE id = 9")
    assert project.command("retry", run).returncode == 0
    assert db.query("SELECT * FROM people ORDER BY id") == [(1, "Ann"), (2, "Bo")]


def test_saving_keeps_all_that_the_file_holds():
    old = "    old: {source: {type: file, path: a.csv}, destination: {type: file, path: b.csv}, mode: append}"
    definitions = defined("people.csv", f"mysql://u:{PASSWORD}@db/shop?ssl_key=k.pem")
    for head, tail in (
        (f"# Mine.\nsyncs:\n{old}  # Keep.\n", "\n# Theirs.\nworkspace: w\n"),
        (f"syncs:\r\n{old}", ""),
        ("syncs:\n", "workspace: w\n"),
        ("# Nothing yet.\n", ""),
    ):
        FILE.write_bytes((head + tail).encode())
        saving.write(FILE, saving.prepare(FILE, "new", definitions))
        text = FILE.read_bytes().decode()
        assert text.startswith(head)
        assert text.endswith(tail)
        url = yaml.safe_load(text)["syncs"]["new"]["destination"]["url"]
        assert url == "mysql+pymysql://u:${NEW_DESTINATION_PASSWORD}@db/shop?ssl_key=k.pem"
        assert saving.prepare(FILE, "new", definitions).content.decode() == text
    for text, words in (
        (f"syncs:\n{old}", "already has a sync named old"),
        ("syncs: {}", "Cannot add"),
        ("[", "Cannot"),
    ):
        FILE.write_text(text)
        with pytest.raises(UsageError, match=words):
            saving.prepare(FILE, "old", definitions)
