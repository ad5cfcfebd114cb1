"""What `check` refuses for a warehouse, what is kept secret, and how its keys are matched."""

import random

import pyarrow as pa
import pytest
import yaml

from rowcall.config.masking import masked
from rowcall.config.secrets import Secrets
from rowcall.connectors import registry
from rowcall.connectors.capabilities import may_be_read_back
from rowcall.connectors.shared.warehouse.keys import Removal, last_of_each
from rowcall.records.errors import PermanentError, UsageError
from rowcall.service import change_capture, projects
from rowcall.service.copying.addresses import read_address
from support.clouds import CLOUDS
from support.contexts import plain_context

BLOCKS = {
    "delta": {"path": "lake/t"},
    "iceberg": {"catalog": {"uri": "sqlite:///catalog.db", "warehouse": "lake"}, "table": "t"},
    "clickhouse": {"url": "clickhouse://loader:word@127.0.0.1:1/shop", "table": "t"},
    "snowflake": {"account": "a", "user": "u", "password": "hidden-word", "database": "d", "table": "t"},
    "bigquery": {"project": "p", "auth": {"type": "bearer", "token": "hidden-word"}, "table": "d.t"},
}


@pytest.fixture
def load(tmp_path):
    def load(kind, block=None, **keys):
        ends = {
            "source": {"type": "file", "path": "a.csv"},
            "destination": {"type": kind} | BLOCKS[kind] | (block or {}),
        }
        content = yaml.safe_dump({"syncs": {"one": ends | {"mode": "mirror", "key": ["id"]} | keys}})
        return projects.load(tmp_path / "rowcall.yaml", content.encode()).syncs["one"]

    return load


@pytest.mark.parametrize("kind", BLOCKS)
def test_what_a_warehouse_cannot_do_is_refused_by_name(load, kind):
    for name, value in [("mode", "history"), ("on_delete", "mark")]:
        with pytest.raises(UsageError, match=f"cannot do `{name}"):
            load(kind, **{name: value})


@pytest.mark.parametrize("kind", CLOUDS)
def test_a_cloud_takes_a_log_only_on_a_schedule_and_its_secret_is_masked(load, kind, tmp_path):
    source = {"type": "postgres", "url": "postgresql://127.0.0.1:1/shop", "table": "t", "cdc": True}

    with pytest.raises(UsageError, match="cannot have `schedule: continuous`"):
        load(kind, source=source, schedule="continuous")
    sync = load(kind, source=source, schedule="0 * * * *")
    with pytest.raises(UsageError, match="--follow cannot take"):
        next(change_capture.follow(tmp_path, [sync], {}, allow_mass_delete=False))
    assert "hidden" not in repr(masked(sync)[0])


def test_a_place_that_cannot_serve_is_refused(load):
    for kind, block, problem in [
        ("delta", {"path": "gs://bucket/t"}, "local or s3://"),
        ("iceberg", {"catalog": {"uri": "http://127.0.0.1:1", "warehouse": "a_name"}}, "needs `staging`"),
        ("clickhouse", {"url": "tcp://127.0.0.1:1"}, "HTTP interface"),
        ("snowflake", {"private_key": "k"}, "`private_key`.*`password`"),
        ("snowflake", {"staging": "gs://bucket"}, "local or s3://"),
        ("bigquery", {"table": "t"}, "needs a dataset"),
    ]:
        with pytest.raises(UsageError, match=problem):
            load(kind, block)
    for address, side in [("delta://lake", "source"), ("delta+gs://a/b", "destination"), ("delta://", "destination")]:
        with pytest.raises(UsageError):
            read_address(address, side)
    assert read_address("delta+s3://a/b", "destination").settings(".") == {"type": "delta", "path": "s3://a/b"}


@pytest.mark.parametrize("kind", BLOCKS)
def test_a_missing_extra_names_its_install_command(load, kind, monkeypatch):
    monkeypatch.setattr(registry, "find_spec", lambda name: None)

    with pytest.raises(PermanentError, match=rf"pip install 'rowcall\[{kind}\]'"):
        registry.open_destination(plain_context(load(kind)))
    assert may_be_read_back(load(kind).destination)  # A command that lacks it leaves that to the workers.


def test_a_catalogs_secrets_are_masked_and_redacted(load):
    words = {name: f"hidden-{name}" for name in ("credential", "token", "s3.secret-access-key")}
    sync = load("iceberg", {"catalog": {"uri": "postgresql://me:hidden-word@127.0.0.1/a", "warehouse": "b"} | words})

    assert "hidden" not in repr(masked(sync)[0])
    assert "hidden" not in Secrets(sync, {}).redact(" ".join([*words.values(), "hidden-word"]))


@pytest.mark.parametrize("seed", range(20))
def test_keys_match_as_tuples_do(seed):
    chance = random.Random(seed)
    schema = pa.schema([("a", pa.string()), ("b", pa.string()), ("c", pa.int64())][: 1 + seed % 3])

    def drawn(most):
        texts = ["", ":", "1", "1:", ":1", "1:1"]
        return [
            (*chance.choices(texts, k=2), chance.randrange(2))[: len(schema)] for _ in range(chance.randrange(most))
        ]

    def table(keys):
        return pa.Table.from_pylist([dict(zip(schema.names, key, strict=True)) for key in keys], schema)

    old, new, staying = [*drawn(9), (None,) * len(schema)], drawn(40), drawn(40)
    stays, deleted = Removal(table(new), table(staying)).verdicts(table(old))
    is_last = last_of_each(table(new))

    assert stays.to_pylist() == [key in staying and key not in new for key in old]
    assert deleted == sum(key not in staying + new for key in old)
    assert (is_last.to_pylist() if is_last else [True] * len(new)) == [
        key not in new[at:] for at, key in enumerate(new, 1)
    ]
