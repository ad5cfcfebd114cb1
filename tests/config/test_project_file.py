from datetime import timedelta

import pytest

from rowcall import UsageError
from rowcall.service import projects


def test_use_starts_from_a_block_and_merges_params_and_headers(file):
    sync = file.orders()
    assert sync.source.settings["params"] == {"status": "open", "region": "us"}
    assert sync.source.settings["headers"] == {"Accept-Language": "en"}
    assert (sync.mode, sync.key, sync.connection) == ("upsert", ("id",), "shop:warehouse")


def test_an_inline_block_takes_the_name_of_its_sync(file):
    sync = file.orders("use: warehouse,", "type: postgres, url: 'postgresql:///x',")
    assert sync.connection == "shop:orders"


def test_references_stay_unresolved_in_the_definition(file, monkeypatch):
    monkeypatch.setenv("WAREHOUSE_URL", "postgresql://user:hunter22@db/x")
    assert file.orders().destination.settings["url"] == "${WAREHOUSE_URL}"


@pytest.mark.parametrize(
    ("old", "new", "line", "nearest"),
    [
        ("syncs:", "sync:", 10, "syncs"),
        ("headers:", "header:", 5, "headers"),
        ("mode:", "mod:", 9, "mode"),
        ("paginate:", "pagination:", 16, "paginate"),
        ("size:", "sise:", 16, "size"),
        ("table:", "tabel:", 17, "table"),
        ("    destination:", "    destinaton:", 17, "destination"),
        ("path:", "Path:", 14, "path"),
        ("use: shop", "use: shops", 13, "shop"),
        ("type: offset", "type: ofset", 16, "offset"),
        ("type: offset", "typ: offset", 16, "type"),
        ("mode: upsert", "mode: upsrt", 9, "upsert"),
    ],
)
def test_a_misspelling_gets_its_file_line_and_the_nearest_valid_word(file, old, new, line, nearest):
    message = file.refusal(old, new)
    assert message.startswith(f"rowcall.yaml:{line}: ")
    assert f"Did you mean `{nearest}`?" in message


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("mode: upsert, ", "", "needs the key `mode`: one of append, "),
        (", key: [id]", "", "needs a `key`"),
        ("      paginate: {type: offset, size: 1000}\n", "", "needs the key `paginate`"),
        ("size: 1000", "size: 0", "whole number from 1"),
        ("size: 1000", "size: lots", "whole number"),
        ("type: offset, size: 1000", "type: cursor", "needs the key `next`"),
        ("path: /orders", "records: data[", "not valid JMESPath"),
        ("path: /orders", "timeout: soon", "a duration such as"),
        ("path: /orders", "rate_limit: 20", "a rate such as"),
        ("path: /orders", "path: /{tier}", "{tier}, which is not declared"),
        ("path: /orders", "path: /${a-b}", "broken reference"),
        ("path: /orders", "auth: {type: api_key, key: k}", "either `header` or `param`"),
        ("path: /orders", "path: /a\n      path: /b", "given twice; the first is on line 14"),
        ("      path:", "\tpath:", "spaces, not tabs"),
        ("type: http", "type:\xa0http", "non-breaking spaces"),
        ("key: [id]", "key: [id], allow_mass_delete: 'yes'", "true or false"),
        ("https://shop.example", "shop.example", "must start with http"),
        ('"${WAREHOUSE_URL}"', "${WAREHOUSE_URL}", "put quotes around"),
        ("table: orders", f"table: {'t' * 64}", "63 bytes"),
        ("key: [id]", "key: [id], types: {id: 'int); drop table x'}", "must name a column type"),
        ("key: [id]", "key: [id], max_failed: 0.1", "such as 10%"),
        ("key: [id]", "key: [id], parameters: {tier: [a]}", "parameters.tier` must be a single value"),
        ("  orders:", "  my orders:", "a name holds"),
    ],
)
def test_a_wrong_value_says_what_was_expected(file, old, new, said):
    assert said in file.refusal(old, new)


@pytest.mark.parametrize("text", ["", "# nothing\n", "- a\n", "syncs: {}\n", "syncs: [a]\n", "a: [" * 5000])
def test_a_file_with_no_project_in_it_is_refused_with_a_line(file, text):
    assert file.refusal(text=text).startswith("rowcall.yaml:1: ")


def test_aliases_that_expand_without_end_are_refused(file):
    assert "nested more than" in file.refusal(text="syncs: &all {orders: *all}")


def test_every_wrong_sync_is_reported_at_once(file):
    message = file.refusal("syncs:", "syncs:\n  a: {sorce: 1}\n  b: {destnation: 1}")
    assert [line.split(":")[1] for line in message.splitlines()] == ["11", "12"]


@pytest.mark.parametrize(
    "auth", ["{type: bearer, token: [hunter22]}", "{type: bearer, token:hunter22}", '{token: "hunter22}', "hunter22"]
)
def test_no_message_quotes_a_value(file, auth):
    assert "hunter22" not in file.refusal("path: /orders", f"auth: {auth}")


def test_text_that_looks_like_a_number_a_date_or_a_boolean_stays_as_written(file):
    params = "{zip: 01234, country: no, version: 1.10, since: 2026-01-01, at: 1:30}"
    assert file.orders("{region: us}", params).source.settings["params"] == {
        **{"status": "open", "region": "eu", "zip": "01234", "country": "no"},
        **{"version": "1.10", "since": "2026-01-01", "at": "1:30"},
    }


def test_values_are_taken_as_people_type_them(file):
    sync = file.with_keys("mode: Append\n    key: id\n    retry: {max_wait: 2m}\n    allow_mass_delete: yes")
    assert (sync.mode, sync.key, sync.allow_mass_delete) == ("append", ("id",), True)
    assert sync.retry.max_wait == timedelta(minutes=2)


def test_yaml_anchors_and_merges_work(file):
    project = file.load("  orders:\n", "  orders: &orders\n")
    text = project.path.read_text() + "  copy: {<<: *orders, mode: append}\n"
    assert [sync.mode for sync in file.load(text=text).syncs.values()] == ["upsert", "append"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    clean = file.load()
    file.path.write_bytes(file.path.read_text().replace("\n", "\r\n").encode(encoding))
    assert projects.load(file.path) == clean


def test_a_file_in_another_encoding_names_the_cause(file):
    file.path.write_bytes("# café\n".encode("cp1252"))
    with pytest.raises(UsageError, match="UTF-8"):
        projects.load(file.path)


def test_a_glob_selects_each_match_once_and_a_miss_suggests_a_name(file):
    project = file.load()
    assert [sync.name for sync in project.select(["ord*", "orders"])] == ["orders"]
    with pytest.raises(UsageError, match="Did you mean `orders`"):
        project.select(["order"])


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ("within: {region: '{area}'}", "{area}, which is not declared"),
        ("within: {region: {region}}", "put quotes around text that starts with {"),
        ("within: {region: null}", "needs a value"),
        ("within: {day: {form: 1}}", "Did you mean `from`?"),
        ("within: {region: '${REGION}'}", "use a parameter"),
        ("within: {region: eu}\n    columns: {id: id}", "not among its `columns`"),
        ("within: {region: '{r}'}\n    parameters: {r: null}\n    schedule: '0 * * * *'", "need defaults"),
    ],
)
def test_a_scope_that_cannot_be_meant_is_refused(file, keys, words):
    assert words in file.refusal("    destination:", f"    {keys}\n    destination:")


def test_only_a_table_takes_a_scope(file):
    to_a_file = "{type: file, path: x.csv}\n    mode: replace\n    within: {region: eu}"
    assert "only with a destination that is a table" in file.refusal("{use: warehouse, table: orders}", to_a_file)


@pytest.mark.parametrize(
    ("one", "other", "are_apart"),
    [
        ("{region: eu}", "{region: eu}", False),
        ("{region: eu}", "{region: eu, tier: gold}", False),
        ("{region: eu}", "{tier: gold}", False),
        ("{region: eu, tier: free}", "{region: eu, tier: gold}", True),
        ("{region: eu}", "{region: '{region}'}", True),
        ("{id: {from: 1, to: 100}}", "{id: {from: 99}}", False),
        ("{id: {from: 1, to: 100}}", "{id: {from: 100}}", True),
        ("{id: {to: 100}}", "{id: 9}", False),
        ("{id: {to: 100}}", "{id: 100}", True),
        ("{day: {to: 2026-02-02}}", "{day: {from: 2026-02-01}}", False),
        ("{day: {to: 2026-02-01}}", "{day: {from: 2026-02-01}}", True),
    ],
)
def test_scopes_of_one_table_that_overlap_are_refused(file, one, other, are_apart):
    text = f"""
        defaults: {{source: {{type: file, path: x.csv}}, destination: {{type: postgres, url: "${{URL}}", table: t}}}}
        syncs:
          one: {{mode: replace, within: {one}}}
          other: {{mode: replace, parameters: {{region: us}}, within: {other}}}
    """
    if are_apart:
        assert len(file.load(text=text).syncs) == 2
    else:
        assert "is also the table of `one`, and no field of `within`" in file.refusal("one:", "one:", text=text)


def test_two_syncs_may_remove_rows_from_one_table_only_if_each_has_a_scope(file):
    text = """
        defaults: {source: {type: file, path: x.csv}, destination: {type: postgres, url: "${URL}"}, key: id}
        syncs:
          eu: {destination: {table: t}, mode: replace, within: {region: eu}}
          us: {destination: {table: public.t}, mode: mirror, within: {region: us}}
          fixes: {destination: {table: t}, mode: upsert}
          apart: {destination: {table: other.t}, mode: replace}
    """
    assert len(file.load(text=text).syncs) == 4
    for scope in (", within: {region: eu}", ", within: {region: us}"):
        assert "`syncs.us.destination` is also the table of `eu`" in file.refusal(scope, "", text=text)


def test_a_key_that_is_like_no_other_gets_no_hint(file):
    message = file.refusal("    destination:", "    letters_of_intent: true\n    destination:")
    assert message.startswith("rowcall.yaml:17: unknown key `letters_of_intent` in `syncs.orders`. Choose from: ")


def test_neither_of_two_syncs_that_would_delete_each_others_rows_can_run(file):
    file.load()
    rival = "  {}: {{source: {{use: shop, paginate: none}}, destination: {{use: warehouse, table: t}}, mode: mirror}}\n"
    file.path.write_text(file.path.read_text() + rival.format("a") + rival.format("b"))
    project = projects.load_what_is_valid(file.path)
    assert (list(project.usable), sorted(project.unusable)) == (["orders"], ["a", "b"])
