"""Each parser, the pieces that its input is made of, and what must hold for any input.

A target takes text. It may raise only the errors that its parser documents, which it suppresses itself.
"""

import math
import re
import tempfile
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

from hypothesis import strategies as st

from rowcall.config import references, schedules, units
from rowcall.connectors.graphql import settings
from rowcall.connectors.odata import client as odata
from rowcall.connectors.queue.base import row_from_body
from rowcall.connectors.salesforce import soql
from rowcall.connectors.shared import queries
from rowcall.connectors.shared.http import templates
from rowcall.connectors.shared.http.headers import next_link, requested_wait
from rowcall.connectors.shared.tabular import locales
from rowcall.connectors.singer.messages import Stream
from rowcall.records import poison, redaction
from rowcall.records.columns import decoded
from rowcall.records.errors import PermanentError, UsageError
from rowcall.records.rows import parse_json, to_json
from rowcall.service import ingest, listings, projects
from support.file_source import Folder

NOW = datetime(2030, 1, 1, tzinfo=UTC)
NUMBERS = ["0", "1", "7", "12", "31", "60", "999", "2030", "9" * 30, "0" * 400, "9" * 5000, "²", "٣", "-", ".", "e"]
JSON = [*'{}[]",:\\ \n', '"a"', '"a":', "null", "true", "NaN", "\\ud800", "\\u0000", "\ufeff", '{"a":1}', "1e999999"]
SQL = [*"'\"`[]();\\ \n#", ":a", "::", "--", "/*", "*/", "$$", "$t$", "E'", "array", "x"]
SOQL = [*"'(),\\ ", ":a", "SELECT ", "Id", " FROM ", "A", " WHERE ", " ORDER BY ", "DATE ", " TYPEOF ", " END "]
PROJECT = """\
defaults: {mode: upsert, key: [id]}
syncs:
  a:
    source: {type: http, url: "http://a.example/{p}", timeout: 2s, rate_limit: 2/s, records: data,
             auth: {type: bearer, token: "${T}"}, paginate: {type: offset, size: 10}, body: {a: 1}, method: POST}
    destination: {type: postgres, url: "${W}", table: t}
    parameters: {p: 1}
    schedule: "* * * * *"
    timezone: UTC
    max_failed: 10%
    concurrency: 2
    types: {a: text}
    columns: {id: id, a: a}
    where: a
    retry: {attempts: 2, max_wait: 1s}
"""
YAML = [*"{}[]:,-?|>#'\"\n ", ": ", "&a ", "*a", "<<: ", "!!int ", "!x ", "null", "~", ".inf", "${", "syncs", "a"]
YAML += ['"\\UFFFFFFFF"', '"\\U00110000"', '"\\0"', "%YAML 1.", "---\n", "0x", "1e999"]


@dataclass(frozen=True)
class Target:
    check: Callable[[str], None]
    pieces: list[str]
    samples: list[str]  # Sound inputs, which get damaged.

    @property
    def texts(self):
        piece = st.sampled_from(self.pieces) | st.sampled_from(self.pieces + NUMBERS) | st.characters(codec="utf-8")
        noise = st.lists(piece, max_size=12).map("".join)
        edits = st.lists(st.tuples(st.integers(0, 999), st.integers(0, 2), st.lists(piece, max_size=3)), max_size=2)
        return noise | st.builds(_damaged, st.sampled_from(self.samples), edits)


def _damaged(sample, edits):
    words = re.findall(r"\w+|\W", sample)
    for place, removed, pieces in edits:
        start = place % (len(words) + 1)
        words[start : start + removed] = pieces
    return "".join(words)


TARGETS: dict[str, Target] = {}


def target(pieces, *samples):
    def register(check):
        TARGETS[check.__name__] = Target(check, pieces, list(samples))
        return check

    return register


@contextmanager
def refusing(*words):
    """Passes a ValueError only if it is in the parser's own words, and not one from deep in Python."""
    try:
        yield
    except ValueError as error:
        if not str(error).startswith(words):
            raise


@contextmanager
def folder():
    with tempfile.TemporaryDirectory() as directory:
        yield Folder(Path(directory))


@target([*'<>;,="\\ ', "rel", "next", "anchor", "//[", "<a>", ";a"], '<http://a/?p=2>; rel="next", <b>; rel=last')
def link_header(text):
    with suppress(ValueError):
        assert isinstance(next_link([text], "http://a/"), str | None)


@target([*",:+- ", "Jan", "GMT", "Tue", "inf", "nan"], "Tue, 01 Jan 2030 00:02:00 GMT", "1-Jan-30 0:2 +0100", "120")
def retry_after(text):
    spent = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": text}
    for headers in ({"retry-after": text}, spent, {"retry-after": "1893456060", "date": text}):
        wait = requested_wait(headers, NOW)
        assert wait is None or timedelta() <= wait <= timedelta(days=31)


@target(["ms", "s", "m", "h", "d", "/", " ", "%", "min"], "1.5s", "100/0.1s", "0.1/d", "10.5%")
def duration_rate_or_allowance(text):
    with refusing("must be"):
        assert units.parse_duration(text) >= timedelta()
    with refusing("must be"):
        rate = units.parse_rate(text)
        assert math.isfinite(rate) and NOW + timedelta(seconds=1 / rate) >= NOW
    with refusing("must be"):
        assert units.parse_allowance(text, 100) >= 0


@target(YAML, PROJECT)
def project_file(text):
    with folder() as files, suppress(UsageError):
        projects.load(files.write("rowcall.yaml", text))


@target([*"${}@:/", "${A}", "$${", "x://", "A"], "postgresql://ada:${A}@db/$${B}")
def reference(text):
    with refusing("has a broken"):
        references.check_references(text)
    names = references.names_in(text)
    resolved = references.resolve(text, dict.fromkeys(names, "\udcff@VALUE"))
    assert not names or "VALUE" in resolved


@target([*"\\%&;?=@/'\" \0", "://", "\\u00", "\\x", "&#", "%25", "&amp;", "a", "QUFB"], 'http://a:b@c/?d=e "\\u0041"')
def redacting(text):
    cleaned = redaction.redacted(f"{text} s3cret-word {text}", lambda part: part.replace("s3cret-word", "***"))
    assert "s3cret-word" not in cleaned


@target(SQL, "select a[:a], ':b', $t$ :c $t$ /* :d */ from t where x = :a::int; -- :e")
def sql_parameters(text):
    for syntax in ("postgres", "mysql", "sqlite", "standard"):
        query = queries.parse_query(text, syntax, ["a"])
        assert text.startswith(query.joined([f":{name}" for name in query.names]))


@target(SOQL, "SELECT Id, (SELECT Id FROM B), TYPEOF W WHEN A THEN N END FROM A WHERE N = :a ORDER BY Id")
def soql_text(text):
    with refusing("cannot have", "The parameter"):
        soql.check_query(text)
        soql.bind(text, dict.fromkeys(soql.parse(text).names, "it's"))
    assert "X > 1" in soql.narrowed(text, "X > 1")
    assert all(name.isidentifier() for name in soql.plain_fields(text))
    assert soql.parse(f"{soql.literal(text)} = :end").names == ["end"]


@target(
    [*',;\t|"\r\n \0a', '""', "\ufeff", "sep=", "a,b\n"],
    'Title\n\nid;n;d\n1;"1,5";31/01/2030\n2;"a\nb";\n',
    "n,d\n1,\n",
)
def csv_file(text):
    with folder() as files, suppress(PermanentError):
        whole = files.load(text, types={"n": "numeric", "d": "date"})
        if len(text) < 200:
            resumed = files.read("data.csv", types={"n": "numeric", "d": "date"}, chunk_rows=1, crashing=True)
            assert (resumed.rows, resumed.parked) == (whole.rows, whole.parked)


@target([*".,' ()+-\0", "\u2212", "000", ",00", "1"], "1.234,5", "(1,23,456.70)", "1e5")
def written_number(text):
    found = locales.number_readings(text)
    locales.hints_in_text([text])
    if quick := locales.plain_numbers([text], ".", is_trusted=True):
        assert decoded(quick) == [found["."]]


@target([*"/-.:, T", "%d", "1"], "31/01/2030 10:00", "1.2.30")
def written_date(text):
    for reading in locales.date_readings(text).values():
        date.fromisoformat(reading[:10])
    locales.all_iso([text])
    assert isinstance(locales.by_format(text, "%d/%m/%Y %H:%M"), str)


@target(JSON, '[{"a": 1.5}, {"a": [1, "]"]}, 7]', '{"a": 1}\n{"a": 2}')
def json_file(text):
    try:
        items = parse_json(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        items = None
    with folder() as files:
        try:
            result = files.load(text, "data.json")
        except PermanentError:
            assert items is None
        else:
            assert items is None or to_json(result.rows) == to_json([item for item in items if isinstance(item, dict)])


@target(JSON, '[{"a": 1.5}, {"a": [1, "]"]}, 7]', '{"a": 1}\n{"a": 2}')
def ingest_body(text):
    body = text.encode().strip(b" \t\r\n")
    with suppress(UsageError):
        ingest._lines(body)
    with suppress(UsageError):
        items = ingest._values(body)
        assert not body.startswith(b"[") or items == list(ingest._items_one_by_one(body))


@target([*JSON, "x\x9c", "BZh", "\x1f\x8b"], '{"format": "JSONCompactEachRow", "columns": ["a", "b"], "row": [1, {}]}')
def envelope(text):
    for read in (poison.row_from_either, lambda body: row_from_body(body, "envelopes")):
        with suppress(poison.Unreadable):
            row = read(text.encode("latin-1", "backslashreplace"))
            assert to_json(parse_json(to_json(row))) == to_json(row)


@target(
    [*JSON, '{"anyOf":['],
    '{"type": "RECORD", "stream": "a", "record": {"a": 1}}',
    '{"type": "SCHEMA", "stream": "a", "schema": {"properties": {"a": {"anyOf": [{"type": ["null", "number"]}]}}}}',
    '{"type": "STATE", "value": {}}',
)
def singer_line(text):
    with suppress(poison.Unreadable, PermanentError):
        assert isinstance(Stream(set()).take(text.encode()), dict | None)


@target([*"Aa-_=+/ "], listings.write_token("runs", 1, 2))
def page_token(text):
    with suppress(UsageError):
        assert listings.read_token("runs", text, 2) == (1, 2)


@target([*"*/,-#LW ", "MON", "FEB"], "*/15 0-6 1,31 * MON", "0 0 L 2 5#5", "0 0 * * 5L")
def cron(text):
    with refusing("must be five", "has a ", "names a day"):
        schedules.check_schedule(text)
        assert schedules.next_tick(text, "Europe/Berlin", NOW) > NOW
    with refusing("must name"):
        schedules.check_timezone(text)


@target([*'$:![]="\\#\n ', '"""', "$a:", "a"], 'query ($first: Int!, $after: [ID] = "") { a(f: $first, a: $after) }')
def graphql_query(text):
    with refusing("must "):
        settings._check_query(text)


@target([*"'{}&=?#% ", "{a}", "''"], "Name eq '{a}' and Id eq {a}")
def odata_and_url_templates(text):
    filled = odata._fill_expression(text, {"a": "o'x"})
    assert filled.count("'") % 2 == text.count("'") % 2
    assert templates.with_query(f"http://a/?{text}", {"k": "&"}).endswith("k=%26")
