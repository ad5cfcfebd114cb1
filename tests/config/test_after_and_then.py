import pytest

from rowcall import UsageError
from rowcall.config.masking import masked, unmasked
from rowcall.engine.runs.orders import in_sequence, place_orders
from rowcall.service import projects


def graph(**after):
    ends = "source: {type: file, path: in.csv}, destination: {type: file, path: out.csv}, mode: replace"
    return "syncs:\n" + "".join(f"  {name}: {{{ends}, after: [{names}]}}\n" for name, names in after.items())


def test_a_circle_or_an_unknown_name_is_refused_with_its_line(file):
    assert file.refusal(text=graph(orders="", vips="order")) == (
        "rowcall.yaml:3: `syncs.vips.after` names no sync. Did you mean `orders`?"
    )
    assert file.refusal(text=graph(a="a")).endswith("makes a circle, so none could start: a after a")
    assert file.refusal(text=graph(a="b", b="c", c="a", d="a")) == (
        "rowcall.yaml:2: `syncs.a.after` makes a circle, so none could start: a after b after c after a"
    )


def test_an_order_is_held_for_those_that_it_is_after_through_syncs_that_were_not_asked_for(file):
    project = file.load(text=graph(d="c, x", c="b", b="a", a="", x="", alone=""))
    orders = in_sequence(place_orders(project.select(["d", "alone", "c", "a"]), {}, None), project.after)
    assert [(order.sync.name, order.held_for) for order in orders] == [
        ("alone", ()),
        ("a", ()),
        ("c", ("a",)),
        ("d", ("a", "c")),
    ]


@pytest.mark.parametrize(
    ("step", "why"),
    [
        ("{}", "needs the key `sql` or `command`, and only one"),
        ("{sql: select 1, command: [ls]}", "needs the key `sql` or `command`, and only one"),
        ("{command: []}", "names a program"),
        ("{command: dbt run | tee log}", "no shell will read"),
        ("{sql: select 1, env: {A: b}}", "only a `command` takes"),
        ("{command: [ls], env: {A=B: c}}", "has a name in `env`"),
        ('{command: [ls, "a\\0"]}', "NUL"),
        ("{sql: 'select :night'}", ":night by `then`, which is not declared"),
        ("{command: [ls, '{night}']}", "{night} in `then`, which is not declared"),
        ("{command: [sh, -c, 'ls {day}']}", "inside other text"),
        ("{command: [ls], env: {A: 'x{day}'}}", "inside other text"),
        ("{command: ['{day}']}", "as the program"),
    ],
)
def test_a_bad_step_is_refused(file, step, why):
    keys = f"    parameters: {{day: 1}}\n    then: [{step}]\n    destination:"
    assert why in file.refusal("    destination:", keys)


def test_sql_needs_a_database_and_after_needs_a_sync_that_can_wait(file):
    assert "only with a `postgres` or `sql` destination" in file.refusal(
        "after: []", "then: {sql: x}", text=graph(a="")
    )
    pushed = graph(a="", b="a").replace("{type: file, path: in.csv}", "{type: ingest}").replace("replace", "append")
    assert "runs whenever rows arrive" in file.refusal(text=pushed)


def test_a_parameter_cannot_become_an_option(file):
    sync = file.with_keys("parameters: {day: null}\n    then: {command: \"report '{day}'\"}")
    assert place_orders([sync], {"day": -3}, None)
    with pytest.raises(UsageError, match="cannot start with a dash"):
        place_orders([sync], {"day": "--delete"}, None)


def test_the_variables_and_written_secrets_of_a_step_are_known(file):
    sync = file.with_keys("then: {command: [psql, 'postgresql://u:sesame@db', '${A}'], env: {API_TOKEN: hunter2}}")
    assert projects.variables([sync]) == ["A", "WAREHOUSE_URL"]
    public, originals = masked(sync)
    assert (public.then[0].words, public.then[0].env) == (
        ["psql", "postgresql://u:***@db", "${A}"],
        {"API_TOKEN": "***"},
    )
    assert unmasked(public, originals) == sync
