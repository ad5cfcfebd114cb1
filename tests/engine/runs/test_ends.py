"""Two blocks are the same source or destination however they are spelt, and no others are."""

import json

import msgspec
import pytest

from rowcall.config.secrets import Secrets
from rowcall.engine.runs.ends import destination_of, source_of
from rowcall.service import projects

TABLE = {"type": "postgres", "url": "postgresql://ann:one@localhost/shop", "table": "t"}
API = {"type": "http", "url": "https://api.test/v1", "path": "/orders", "auth": {"type": "bearer", "token": "one"}}
FILE = {"type": "sql", "url": "sqlite:///shop.db", "table": "t"}


@pytest.fixture
def end(tmp_path):
    def of(block, side="destination", salt=b"salt"):
        ends = {"source": TABLE, "destination": TABLE} | {side: block}
        (tmp_path / "rowcall.yaml").write_text(json.dumps({"syncs": {"s": ends | {"mode": "append"}}}))
        sync = projects.load(tmp_path / "rowcall.yaml").syncs["s"]
        return (source_of if side == "source" else destination_of)(sync, Secrets(sync, {"HOST": "127.0.0.1"}), salt)

    return of


@pytest.mark.parametrize(
    ("block", "change"),
    [
        (TABLE, {"url": "postgres://bob:two@${HOST}:5432/shop?sslmode=disable&connect_timeout=3"}),
        (TABLE, {"url": "host=LOCALHOST dbname=shop user=ann password='a b'", "table": 'public."t"'}),
        (FILE, {"url": "sqlite+pysqlite:///./x/../shop.db", "table": "main.t"}),
        (API, {"url": "https://API.test:443/", "path": "v1/orders/", "params": {"per_page": "50"}}),
        (API, {"headers": {"User-Agent": "me"}, "timeout": "5s"}),
    ],
)
def test_a_respelt_block_is_the_same_end(end, block, change):
    assert end(block | change) == end(block)


@pytest.mark.parametrize(
    ("block", "change"),
    [
        (TABLE, {"url": "postgresql://ann:one@localhost:5433/shop"}),
        (TABLE, {"url": "postgresql://ann:one@localhost/shop?dbname=other"}),
        (TABLE, {"url": "postgresql://ann:one@localhost/shop?options=-csearch_path%3Dsales"}),
        (TABLE, {"table": "sales.t"}),
        (FILE, {"url": "sqlite:///other.db"}),
        (API, {"path": "/Orders"}),
        (API | {"params": {"list": "1"}}, {"params": {"list": "2"}}),
    ],
)
def test_another_address_is_another_end(end, block, change):
    assert not end(block | change).has_place_of(end(block))


def test_one_more_query_parameter_is_the_same_place_at_another_address(end):
    more = end(API | {"path": "/orders?notify=false"})
    assert more.has_place_of(end(API)) and end(API).has_place_of(more) and not more.has_address_of(end(API))


@pytest.mark.parametrize(
    "change",
    [
        {"auth": {"type": "bearer", "token": "two"}},
        {"headers": {"Stripe-Account": "two"}},
        {"params": {"api_key": "two"}},
        {"url": "https://api.test/v1?api_key=two"},
        {"url": "https://two:two@api.test/v1"},
    ],
)
def test_other_credentials_leave_the_account_in_doubt_unless_it_is_named(end, change):
    source = API | {"paginate": {"type": "none"}}
    assert end(source | change, "source").has_address_of(end(source, "source"))
    assert end(API | change).has_account_of(end(API)) is None
    assert end(API | change | {"account": "live"}).has_account_of(end(API | {"account": "live"})) is True
    assert end(API | {"account": "live"}).has_account_of(end(API | {"account": "test"})) is False


def test_a_fingerprint_is_salted_and_an_end_quotes_nothing(end):
    assert end(API).credentials != end(API, salt=b"pepper").credentials
    assert b"one" not in msgspec.json.encode(end(API | {"params": {"list": "one"}}))


def test_a_taps_files_are_part_of_its_end(end, tmp_path):
    def tap(selected=True, rows=1, **config):
        metadata = [{"breadcrumb": [], "metadata": {"selected": selected, "row-count": rows}}]
        (tmp_path / "catalog.json").write_text(json.dumps({"streams": [{"stream": "s", "metadata": metadata}]}))
        (tmp_path / "config.json").write_text(json.dumps({"shop": "a", "api_key": "one"} | config))
        return end({"type": "singer", "command": "tap --config config.json --catalog=catalog.json"}, "source")

    assert tap(rows=2) == tap()
    assert tap(refresh_token="old", expires_at=1) == tap(refresh_token="new", expires_at=2)
    assert not any(edited.has_address_of(tap()) for edited in (tap(selected=False), tap(shop="b")))
    assert (tap(api_key="two").has_address_of(tap()), tap(api_key="two").has_account_of(tap())) == (True, None)
