from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from functools import partial

import jmespath
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import UNSET

from rowcall.records.columns import Columns
from rowcall.records.expressions import Expression, Misfit

quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)
numbers = st.integers(-(10**40), 10**40).map(lambda digits: Decimal(f"{digits}e-20"))
scalars = st.none() | st.booleans() | st.integers(-9, 9) | st.text("a1.", max_size=3)
values = scalars | st.lists(scalars, max_size=3) | st.dictionaries(st.sampled_from("ab"), scalars)
odd_values = values | numbers | st.sampled_from([Decimal("NaN"), Decimal("Infinity"), "\ud800", [Decimal("NaN"), 1]])
OF_ONE = "abs avg ceil floor keys length lower max min reverse sha256 sort sum to_number to_string trim values"
CALLS = [*(f"{name}(a)" for name in OF_ONE.split()), "join(',', a)", "map(&b, a)", "contains(a, b)", "a < b"]


@quick
@given(values, values)
def test_paths_mean_what_they_do_in_jmespath(a, b):
    row = {"a": a, "b": b}
    for text in ("a", "a.b", "a[0]", "a[*].b", "a || b", "a && b", "!a", "{x: a, y: b.a}", "a == `null`"):
        assert Expression(text).value(row) == jmespath.search(text, row)
        assert Expression(text).verdicts([row])[0] == jmespath.search(f"!(!({text}))", row)


@quick
@given(odd_values, odd_values)
def test_any_value_gives_an_answer_or_a_misfit(a, b):
    for text in CALLS:
        with suppress(Misfit):
            assert not isinstance(Expression(text).value({"a": a, "b": b}), float)


def answer(work):
    try:
        return repr(work())
    except Misfit:
        return "misfit"


@quick
@given(st.data())
def test_a_column_at_a_time_gives_what_each_row_would(data):
    kinds = st.sampled_from([odd_values, st.text("aB1 ", max_size=2), st.integers(-2, 2), numbers | st.integers()])
    fields = {name: data.draw(kinds) | st.none() for name in "ab"}
    rows = data.draw(st.lists(st.fixed_dictionaries({}, optional=fields), max_size=4))
    columns = Columns({name: [row.get(name, UNSET) for row in rows] for name in "ab"}, len(rows))
    tests = ("a == b", "a != `null`", "a >= `1`", "!a", "a.b", "a || b", "type(a) == 'string' && length(a) > `1`")
    for text in (*CALLS, *tests, "not_null(a, b)", "hmac(a, 'k')", "a[0] || lower(trim(b))", "length(keys(@))"):
        expression = Expression(text)
        expected = answer(lambda: list(map(expression.value, rows)))  # noqa: B023
        assert [answer(partial(expression.values, form)) for form in (rows, columns)] == [expected] * 2, text


@pytest.mark.parametrize("text", CALLS)
def test_a_function_of_null_is_null(text):
    assert Expression(text).value({"b": 1}) is None


@quick
@given(numbers, numbers)
def test_no_digit_is_lost(a, b):
    row = {"a": a, "b": b}
    assert Fraction(Expression("sum([a, b])").value(row)) == Fraction(a) + Fraction(b)
    assert Expression("abs(a)").value(row) == a.copy_abs()
    assert Expression("to_number(to_string(a))").value(row) == a
    assert Expression("a < b").verdicts([row]) == [a < b]


@pytest.mark.parametrize("text", ["NaN", "inf", "1_000", "", "true"])
def test_text_that_is_no_number_converts_to_null(text):
    assert Expression("to_number(a)").value({"a": text}) is None
