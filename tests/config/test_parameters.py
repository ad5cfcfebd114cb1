import pytest

from rowcall import UsageError
from rowcall.config.parameters import bind_parameters, parse_assignment
from rowcall.engine.runs.orders import place_orders


@pytest.fixture
def sync(file):
    return file.with_keys("parameters: {tier: gold, days: 7, since: null}")


def bound(sync, *assignments):
    return bind_parameters([sync], dict(map(parse_assignment, assignments)))[0]


def test_parameters_that_are_not_given_take_their_defaults(sync):
    assert bound(sync, "tier=silver") == {"tier": "silver", "days": 7, "since": None}


@pytest.mark.parametrize(
    ("assignment", "value"),
    [
        ("days=30", 30),
        ("days=1.5", 1.5),
        ("days=1.50", 1.5),
        ("since=007", "007"),
        ("since=1.50", "1.50"),
        ("since=true", True),
        ("tier=30", "30"),
        ("tier=null", None),
        ('tier="null"', "null"),
        ("tier=a=b", "a=b"),
        ("tier=", ""),
        ("tier=[draft", "[draft"),
    ],
)
def test_a_value_from_the_command_line_is_typed_like_its_default(sync, assignment, value):
    given = bound(sync, assignment)[assignment.partition("=")[0]]
    assert (given, type(given)) == (value, type(value))


@pytest.mark.parametrize("text", ["abc", "007", "true", '"30"', ""])
def test_what_is_no_number_is_refused_by_name_where_the_default_is_one(sync, text):
    with pytest.raises(UsageError, match="'days' must be a number, as its default is"):
        bound(sync, f"days={text}")


@pytest.mark.parametrize(("name", "value"), [("days", "30"), ("days", True), ("tier", 30), ("tier", False)])
def test_a_value_of_another_kind_than_its_default_is_refused_by_name(sync, name, value):
    with pytest.raises(UsageError, match=f"'{name}' must be"):
        bind_parameters([sync], {name: value})


def test_a_retry_keeps_a_value_that_its_rows_are_owed_under_though_the_default_has_changed(sync):
    [order] = place_orders([sync], {"tier": "tin"}, None, inherited={"days": "abc", "tier": "lead", "gone": 1})
    assert order.parameters == {"tier": "tin", "days": "abc", "since": None}


@pytest.mark.parametrize(("value", "text", "kind"), [([1], "[1]", "an array"), ({"a": 1}, '{"a":1}', "an object")])
def test_arrays_and_objects_are_refused_by_name_in_the_same_words_through_both_doors(sync, value, text, kind):
    with pytest.raises(UsageError, match=f"'tier' is {kind}") as from_python:
        bind_parameters([sync], {"tier": value})
    with pytest.raises(UsageError) as from_command_line:
        bound(sync, f"tier={text}")
    assert str(from_python.value) == str(from_command_line.value)


@pytest.mark.parametrize("value", [float("nan"), "a\0b", "\ud800", b"bytes", "x" * 70_000])
def test_a_value_that_cannot_be_sent_is_refused_by_name(sync, value):
    with pytest.raises(UsageError, match="'tier'"):
        bind_parameters([sync], {"tier": value})


def test_an_undeclared_name_is_refused_with_the_nearest_declared_one(sync):
    with pytest.raises(UsageError, match=r"'teir' is not declared.*`tier`"):
        bound(sync, "teir=gold")


@pytest.mark.parametrize("value", [None, "", ".."])
def test_a_parameter_cannot_remove_a_part_of_the_path(file, value):
    text = file.load().path.read_text().replace("/orders", "/{shop}/orders") + "    parameters: {shop: a}\n"
    with pytest.raises(UsageError, match="'shop' is part of a path"):
        place_orders(file.load(text=text).select(["orders"]), {"shop": value}, None)


@pytest.mark.parametrize("job_run_id", ["", "a b", "a/b", "..", "x" * 129, "é"])
def test_a_job_run_id_must_be_safe_in_a_url(sync, job_run_id):
    with pytest.raises(UsageError, match="job_run_id"):
        place_orders([sync], {}, job_run_id)
