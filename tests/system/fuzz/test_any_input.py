"""Every parser, under a fixed few inputs. `make fuzz` gives the same targets new ones for as long as you like."""

import pytest

from system.fuzz.run import try_random, try_repeated
from system.fuzz.targets import TARGETS

AWKWARD = [
    ("project_file", '"\\UFFFFFFFF"'),
    ("project_file", '"\\U00110000"'),
    ("reference", "x://a:${A}@b"),
    ("reference", "$$${{${A}"),
    ("duration_rate_or_allowance", f"1/0.{'0' * 322}1ms"),
    ("duration_rate_or_allowance", "0.0000000001/d"),
    ("cron", "² * * * *"),
    ("cron", "1" * 5000 + " * * * *"),
    (
        "singer_line",
        '{"type":"SCHEMA","stream":"a","schema":{"properties":{"a":' + '{"anyOf":[' * 400 + "]}" * 400 + "}}}",
    ),
]
# A start, and what is then repeated.
LONG = [
    ("written_date", "1.2.", " "),
    ("cron", "* * * * ", "MON/"),
    ("graphql_query", "", '\\"'),
    ("graphql_query", "", '\\"""\n'),
    ("graphql_query", "$a:[", " "),
    ("link_header", "<a>;a", " "),
    ("link_header", "<a>", ';a="'),
    ("redacting", "", "://"),
    ("redacting", "", "a?"),
    ("reference", "", "${"),
    ("sql_parameters", "", "/*"),
    ("sql_parameters", "", "$a"),
    ("written_number", "1", ",00"),
    ("csv_file", 'a,b\n1,"', '""'),
    ("json_file", "", "["),
    ("ingest_body", "[", "1,"),
]


@pytest.mark.parametrize("name", TARGETS)
def test_only_documented_errors_escape(name):
    try_random(TARGETS[name], 0, 40)


@pytest.mark.parametrize(("name", "text"), AWKWARD, ids=[name for name, _ in AWKWARD])
def test_awkward_input(name, text):
    TARGETS[name].check(text)


@pytest.mark.parametrize(("name", "start", "piece"), LONG)
def test_long_input_takes_no_quadratic_time(name, start, piece):
    try_repeated(TARGETS[name], start, piece, "!")
