import base64
import html
import json
import random
import time
from urllib.parse import quote, quote_plus

import pytest

from rowcall.config.secrets import Secrets
from rowcall.config.sync import Endpoint, Sync
from rowcall.records.error_text import envelope, prepare

TOKEN = "tok/9f+Q=<7Lw>&z31"
MEGABYTE = 2**20


def redactor(token):
    end = Endpoint(id="crm", type="http", settings={"auth": {"type": "bearer", "token": "${TOKEN}"}})
    sync = Sync(name="vips", workspace="default", source=end, destination=end, mode="append")
    return Secrets(sync, {"TOKEN": token}).redact


def stored(reply, cap=2048, token=TOKEN):
    return prepare(envelope(reply), redactor(token), cap)


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"error": "d", "Error": "c", "response": "b", "reason": "a"}, "a"),
        ({"error": "d", "Error": "c", "response": "b", "reason": ""}, "b"),
        ({"error": "d", "Error": "c", "response": None}, "c"),
        ({"error": "d", "Reason": "a", "RESPONSE": "b"}, "d"),
        ({"response": {"field": "email"}}, '{"field":"email"}'),
        ({"reason": "", "response": ""}, ""),
    ],
)
def test_the_first_filled_of_reason_response_and_error_is_taken_by_exact_key(fields, text):
    assert prepare(json.dumps(fields), str, 100) == text


def test_a_reason_in_the_destinations_own_reply_does_not_pass_for_rowcalls():
    reply = '{"reason": "short", "detail": "the part that helps"}'
    assert stored(reply) == reply


def test_rowcalls_reason_quotes_the_last_reply():
    assert prepare(envelope("boom", "It kept failing."), str, 100) == "It kept failing. The last reply was: boom"


@pytest.mark.parametrize("character", ["é", "€", "😀"])
def test_a_character_at_the_cap_is_kept_whole_or_left_out(character):
    width = len(character.encode())
    for room in range(width + 1):
        text = stored("a" * (20 - room) + character, cap=20)
        assert (text, text.clipped) == ("a" * (20 - room) + character * (room == width), room < width)


def test_nul_is_removed_after_clipping():
    assert stored("a\0b\0c\0d", cap=4) == "ab"


def test_nul_and_invalid_utf8_never_make_the_text_grow():
    pieces = [b"\0", b"\xff", b"\xc3", b"\xe2\x82", b"\xed\xa0\x80", b"a", b" ", b'"', b"\\", *map(str.encode, "é€😀")]
    choose, redact = random.Random(5), redactor(TOKEN)
    for _ in range(3000):
        reply, cap = b"".join(choose.choices(pieces, k=choose.randrange(1, 40))), choose.randrange(1, 80)
        text = prepare(json.dumps({"response": reply.decode("utf-8", "surrogateescape")}), redact, cap)
        assert len(text.encode()) <= min(cap, len(reply)), (reply, cap)
        assert "\0" not in text
        assert text.clipped == (len(reply) > cap)
        assert reply.decode("utf-8", "ignore").replace("\0", "").startswith(text.replace("?", ""))


def each_character(form):
    return lambda text: "".join(form.format(ord(character)) for character in text)


def punctuation(form):
    return lambda text: "".join(c if c.isalnum() else form.format(ord(c)) for c in text)


SPELLINGS = {
    "plain": str,
    "percent": quote,
    "form": quote_plus,
    "lower_percent": punctuation("%{:02x}"),
    "all_percent": each_character("%{:02X}"),
    "double_percent": lambda text: quote_plus(quote_plus(text)),
    "json_slashes": lambda text: text.replace("/", "\\/"),
    "json_unicode": punctuation("\\u{:04X}"),
    "json_in_json": lambda text: json.dumps(punctuation("\\u{:04x}")(text))[1:-1],
    "html": html.escape,
    "html_numbers": punctuation("&#x{:X};"),
    "html_in_json": lambda text: html.escape(text).replace("&", "\\u0026"),
    "utf16": lambda text: text.encode("utf-16-le").decode(),
    "base64": lambda text: base64.b64encode(text.encode()).decode().rstrip("="),
    "base64_header": lambda text: base64.urlsafe_b64encode(f"Bearer {text}".encode()).decode().rstrip("="),
    "hex": lambda text: text.encode().hex(),
}


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_an_echoed_token_is_masked_in_any_spelling_wherever_the_cap_falls(spell):
    reply = f"bad token {spell(TOKEN)} given"
    whole = stored(reply)
    assert whole.replace("${TOKEN}", "***") == "bad token *** given"
    assert [cap for cap in range(1, len(reply)) if stored(reply, cap) != whole[:cap]] == []


def test_no_part_of_a_token_is_left_where_a_huge_reply_is_cut():
    token = "Z" + "y" * 999
    for padding in (0, 400, 800):
        text = stored(" " * padding + token * 1000, cap=65_536, token=token)
        assert "${TOKEN}" in text
        assert "Z" not in text
        assert text.clipped


@pytest.mark.parametrize(
    ("reply", "text"),
    [
        ("see https://a.test/x?sig=abc&b=1 now", "see https://a.test/x?*** now"),
        ("https://a.test/x?abc", "https://a.test/x?***"),
        ("https://a.test?email=a@b.test&sig=abc", "https://a.test?***"),
        ("'https://a.test/?name=O'Brien&sig=abc' failed", "'https://a.test/?***' failed"),
        ('{"url":"https:\\/\\/a.test\\/x?abc"}', '{"url":"https:\\/\\/a.test\\/x?***"}'),
        ("to https%3A%2F%2Fa.test%2Fx%3Fsig%3Dabc", "to https://a.test/x?***"),
        ("POST /contacts?sig=abc failed", "POST /contacts?*** failed"),
        (f"{TOKEN}?sig=abc", "${TOKEN}?***"),
        ("postgres://me:p@ss@db.test/x", "postgres://***@db.test/x"),
        (f"https://a.test/{'x' * 3000}?abc", f"https://a.test/{'x' * 3000}?***"),
    ],
    ids=lambda text: text[:30],
)
def test_query_strings_and_credentials_are_taken_out_of_urls(reply, text):
    assert stored(reply, cap=4000) == text


@pytest.mark.parametrize(
    "reply",
    ["Did you mean `email`? Set x=1.", '{"error":"100%25 \\"sure\\" &amp; caf\\u00e9"}', "id 0123456789abcdef0123"],
)
def test_a_reply_with_nothing_to_hide_is_kept_as_it_came(reply):
    assert stored(reply) == reply


def test_a_very_short_secret_does_not_mask_the_ids_around_it():
    choose = random.Random(1)
    ids = " ".join(choose.randbytes(16).hex() for _ in range(60))
    assert stored(ids, token="7") == ids


def cpu_spent_on(reply):
    started = time.process_time()
    assert len(stored(reply).encode()) <= 2048
    return time.process_time() - started


@pytest.mark.parametrize(
    "unit", ["://", "://a", "://@", "a?", "a?b", "?a=", "%", "%25", "\\", "&#", "&amp;", "9", "'a", "[", TOKEN[:-1]]
)
def test_a_hostile_megabyte_costs_about_what_an_ordinary_one_does(unit):
    ordinary = '{"error": "caf\\u00e9 &amp; internationalisation", "see": "https://a.test/a%20b?x=1"}, '
    usual = cpu_spent_on(ordinary * (MEGABYTE // len(ordinary)))
    assert cpu_spent_on("&#" + unit * (MEGABYTE // len(unit))) < 20 * usual
