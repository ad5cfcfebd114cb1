from datetime import UTC, datetime, timedelta
from itertools import pairwise, product
from zoneinfo import ZoneInfo

import pytest
import yaml

from rowcall.config.schedules import next_tick
from rowcall.records.errors import UsageError
from rowcall.service import projects

# Lord Howe moves by half an hour, and Santiago and Cairo at midnight.
ZONES = ["Europe/Berlin", "America/New_York", "Australia/Lord_Howe", "America/Santiago", "Africa/Cairo"]
DAYS = [datetime(2025, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(365)]


def changes(zone):
    offsets = {day: day.astimezone(ZoneInfo(zone)).utcoffset() for day in DAYS}
    spring, autumn = (day for day, following in pairwise(DAYS) if offsets[day] != offsets[following])
    return spring, autumn


def ticks_around(change, schedule, zone, lateness=timedelta(seconds=1)):
    """As beat finds them: each counted from a moment after the one before."""
    ticks = [next_tick(schedule, zone, change - timedelta(days=2))]
    while ticks[-1] < change + timedelta(days=3):
        ticks.append(next_tick(schedule, zone, ticks[-1] + lateness))
    return ticks


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("lateness", [timedelta(seconds=1), timedelta(minutes=40)])
def test_a_daily_schedule_ticks_once_on_every_local_day(zone, lateness):
    schedules = ("0 0 * * *", "45 1 * * *", "15 2 * * *", "30 2 * * *", "30 23 * * *")
    for change, schedule in product(changes(zone), schedules):
        days = [tick.astimezone(ZoneInfo(zone)).date() for tick in ticks_around(change, schedule, zone, lateness)]
        assert {later - earlier for earlier, later in pairwise(days)} == {timedelta(days=1)}, schedule


@pytest.mark.parametrize("zone", ZONES)
def test_a_frequent_schedule_keeps_its_pace_through_both_changes(zone):
    for change in changes(zone):
        ticks = ticks_around(change, "*/30 * * * *", zone)
        assert {later - earlier for earlier, later in pairwise(ticks)} == {timedelta(minutes=30)}


def test_a_time_that_the_clocks_skip_ticks_as_they_jump():
    tick = next_tick("30 2 * * *", "Europe/Berlin", datetime(2025, 3, 29, 12, tzinfo=UTC))
    assert tick == datetime(2025, 3, 30, 1, tzinfo=UTC)


def load(tmp_path, **keys):
    source = {"type": "http", "url": "http://127.0.0.1/{region}", "paginate": {"type": "link"}}
    sync = {"source": source, "destination": {"type": "file", "path": "out.csv"}, "mode": "replace"}
    file = tmp_path / "rowcall.yaml"
    file.write_text(yaml.safe_dump({"syncs": {"orders": sync | {"parameters": {"region": "eu"}} | keys}}))
    return projects.load(file).syncs["orders"]


def test_a_schedule_is_in_utc_unless_a_zone_is_named(tmp_path):
    assert load(tmp_path, schedule="0 9 * * mon-fri").timezone == "UTC"


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"schedule": "* * * * * *"}, "five cron fields"),
        ({"schedule": "@daily"}, "five cron fields"),
        ({"schedule": "61 * * * *"}, "bad minute"),
        ({"schedule": "0 0 30 2 *"}, "bad day-of-month"),
        ({"schedule": "0 0 */20 2 1#5"}, "never comes"),
        ({"timezone": "Mars/Olympus"}, "IANA time zone"),
        ({"timezone": "Europe"}, "IANA time zone"),
        ({"timezone": "../UTC"}, "IANA time zone"),
        ({"schedule": "0 0 * * *", "parameters": {"region": None}}, "default parameters"),
    ],
)
def test_a_schedule_that_could_not_run_is_refused_with_its_line(tmp_path, keys, words):
    with pytest.raises(UsageError, match=rf"rowcall.yaml:\d+: .*{words}"):
        load(tmp_path, **keys)
