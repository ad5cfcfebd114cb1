"""Cron expressions and time zones."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

CONTINUOUS = "continuous"  # In place of cron: the next run is always due.
_EXAMPLE = 'such as "*/15 * * * *"'


def next_tick(schedule: str, timezone: str, after: datetime) -> datetime:
    """The first tick later than `after`, in UTC."""
    from cronsim import CronSim

    if schedule == CONTINUOUS:
        return after
    ticks = (tick.astimezone(UTC) for tick in CronSim(schedule, after.astimezone(ZoneInfo(timezone))))
    # From inside an hour that the clocks repeat, cronsim may offer a time in that hour's first pass.
    return next(tick for tick in ticks if tick > after)


def check_schedule(schedule: str) -> None:
    from cronsim import CronSimError

    if schedule == CONTINUOUS:
        return
    if len(schedule.split()) != 5:
        raise ValueError(f"must be five cron fields (minute, hour, day, month, weekday), {_EXAMPLE}")
    try:
        next_tick(schedule, "UTC", datetime.now(UTC))
    except CronSimError as error:
        raise ValueError(f"has a {str(error).lower()} field; it must be cron, {_EXAMPLE}") from None
    except ValueError:
        raise ValueError(f"has a number that is too long; it must be cron, {_EXAMPLE}") from None
    except StopIteration:
        raise ValueError("names a day that never comes") from None


def check_timezone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError, RecursionError):
        raise ValueError("must name an IANA time zone, such as Europe/Berlin or UTC") from None
