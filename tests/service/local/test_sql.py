import json


def test_columns_that_share_a_name_are_all_shown(local):
    statement = "select 1 as n, 2 as n, 3 as n_2"
    assert json.loads(local.command("sql", statement, "--json").out) == {"n": 1, "n_3": 2, "n_2": 3}
    assert local.command("sql", statement).out.split() == ["n", "n", "n_2", "1", "2", "3"]
