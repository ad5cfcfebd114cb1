import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rowcall.connectors.shared.queries import parse_query

NOISE = st.lists(st.sampled_from([*"'\"\\;%[]()` \né", ":a", "::", "--", "/*", "*/", "$$", "$1", "#"])).map("".join)
NAMES = st.sampled_from(["a", "tier", "_x1"])


def quoted(mark, *, backslashes=False, prefix=""):
    escaped = NOISE.map(lambda text: text.replace("\\", "\\\\")) if backslashes else NOISE
    return escaped.map(lambda text: prefix + mark + text.replace(mark, "\\" + mark if backslashes else mark * 2) + mark)


LINE = NOISE.map(lambda text: text.replace("\n", " ") + "\n")
BLOCK = NOISE.map(lambda text: text.replace("*", " "))
COMMON = [st.sampled_from(["x", "5 % 2", "x::int", ","]), LINE.map("-- {}".format), BLOCK.map("/* {} */".format)]
INERT = {
    "postgres": [
        quoted("'"),
        quoted('"'),
        quoted("'", backslashes=True, prefix="E"),
        NOISE.map("$body${}$body$".format),
        BLOCK.map("/* /* */ {} */".format),
        st.sampled_from(["x[1:a]", "x[lo : a]", "x[f(1) :a]", "x[:other]", "a$b$", r"date'\'"]),
    ],
    "mysql": [quoted("'", backslashes=True), quoted('"', backslashes=True), quoted("`"), LINE.map("#{}".format)],
    "sqlite": [quoted("'"), quoted('"'), quoted("`"), st.sampled_from(["[it's :a]", "/* /* */"])],
}


@pytest.mark.parametrize("syntax", INERT)
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
@given(data=st.data())
def test_parameters_are_found_among_any_other_text_which_is_left_as_it_was(syntax, data):
    pieces = data.draw(st.lists(st.tuples(st.one_of(*COMMON, *INERT[syntax]), st.none() | NAMES), max_size=8))
    sql = "".join(f"{text} :{name} " if name else f"{text} " for text, name in pieces) + "end"
    ending = data.draw(st.sampled_from(["", ";", " ; -- :a\n", ";;/* ; */"]))

    query = parse_query(sql + ending, syntax, ["a"])

    assert query.names == [name for _, name in pieces if name]
    assert query.joined([f":{name}" for name in query.names]) == sql


@pytest.mark.parametrize(
    ("sql", "names"),
    [
        ("x=:a::int", ["a"]),
        ("ARRAY[:a, :b]", ["a", "b"]),
        ("ARRAY[[:b], [:c]]", ["b", "c"]),
        ("x[:a]", ["a"]),
        ("x[:a:b]", ["a"]),
        ("x[1 + :b : (:c)]", ["b", "c"]),
        ("f(x := :b)", ["b"]),
        ("'never closed :a", []),
    ],
)
def test_a_parameter_may_stand_beside_casts_and_inside_brackets(sql, names):
    assert parse_query(sql, "postgres", ["a"]).names == names
