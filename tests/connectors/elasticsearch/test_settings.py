import pytest

from rowcall.records.errors import UsageError


@pytest.mark.parametrize(
    ("side", "keys", "sync_keys", "words"),
    [
        ("source", {"query": {"query": {"match_all": {}}}}, {}, "one clause"),
        ("source", {"query": {"match_all": {}, "terminate_after": 5}}, {}, "one clause"),
        ("source", {"index": "orders-{region}"}, {}, "not declared"),
        ("source", {"index": "orders-{region}"}, {"parameters": {"region": "eu,payroll"}}, "plain name"),
        ("source", {"index": "{region}"}, {"parameters": {"region": "_all"}}, "plain name"),
        ("source", {"query": {"query_string": {"query": "a:{b}"}}}, {"parameters": {"b": "*"}}, "read as syntax"),
        ("source", {}, {"incremental": {"lookback": "1m"}}, "needs `incremental.field`"),
        ("destination", {}, {"mode": "replace"}, "cannot swap"),
        ("destination", {"index": "orders-*"}, {}, "one index"),
        ("destination", {"id_property": "sku"}, {"mode": "mirror", "key": ["id"]}, "deletes by `_id`"),
    ],
)
def test_settings_that_cannot_work_make_no_run(fake, project, side, keys, sync_keys, words):
    sync = {"source": fake.block(), "destination": fake.block(), "mode": "append"}
    project.write({"syncs": {project.sync: sync | {side: fake.block(**keys)} | sync_keys}})
    with pytest.raises(UsageError, match=words):
        project.run()
    assert not fake.requests
