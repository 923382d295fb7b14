"""The morning board: each feed's last days, and what is usual for it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from datetime import date, datetime, timedelta, tzinfo
from itertools import accumulate
from operator import sub
from statistics import median_low
from typing import Annotated

import msgspec

from airflow_file_events.alerts import sizes
from airflow_file_events.model.errors import InvalidDefinition
from airflow_file_events.model.records import iso
from airflow_file_events.monitoring import rhythm
from airflow_file_events.monitoring.past_waits import KEPT, PastWait
from airflow_file_events.monitoring.stored import Json
from airflow_file_events.monitoring.watchers import Watcher
from airflow_file_events.schedule.dates import parse_zone

DAYS = 14
_ODD_SIZE_SHOWN_FOR = 86400.0


class _OddSize(msgspec.Struct):
    name: str
    size: int
    at: Annotated[float, msgspec.Meta(ge=0, le=2**33)]


class _History(msgspec.Struct):
    """The field `history` of a watcher's status."""

    minutes: list[Annotated[int, msgspec.Meta(gt=0, le=2**27)]] = []
    sizes: list[int] = []
    odd_size: _OddSize | None = None
    timezone: str | None = None
    closed: list[date] = []


def of_watcher(watcher: Watcher, failures: Iterable[float], now: float, zone: tzinfo) -> Json:
    """A schedule's time zone comes before `zone`."""
    try:
        history = msgspec.convert(watcher.status.get("history", {}), _History)
        zone = parse_zone(history.timezone) if history.timezone else zone
    except (msgspec.ValidationError, InvalidDefinition):
        history = _History()
    instants = list(accumulate(history.minutes, sub))[::-1]
    if instants and instants[0] < max(0, instants[-1] - 2 * KEPT // timedelta(minutes=1)):
        instants = []  # No watcher wrote this.
    # What is sent to a feed that was put to rest is not known.
    is_resting = watcher.state in ("paused", "retired", "expired")
    until = 60.0 * instants[-1] if is_resting and instants else now
    closed = set(map(rhythm.day_number, history.closed))
    reading = rhythm.read(instants, until, zone, _first_day(now, zone), closed)
    for at in failures:
        reading.judge(rhythm.day_of(at, zone), "failed")
    odd = history.odd_size
    if odd and now - odd.at > _ODD_SIZE_SHOWN_FOR and instants and 60 * instants[-1] > odd.at:
        odd = None
    return _as_json(reading, history.sizes, odd, now, zone)


def of_sensor(waits: Sequence[PastWait], now: float, zone: tzinfo) -> Json:
    """A sensor says itself how each wait ended. Its size is that of all the files of a wait."""
    fed = [wait for wait in waits if wait.files]
    reading = rhythm.read(sorted({int(wait.at // 60) for wait in fed}), now, zone, _first_day(now, zone))
    today = rhythm.day_of(now, zone)
    reading.days = {today: "overdue"} if reading.overdue_since else {}
    for wait in waits:
        if wait.outcome != "none" and wait.at > now - (DAYS + 1) * 86400:
            reading.judge(rhythm.day_of(wait.at, zone), wait.outcome)
    amounts = [wait.size for wait in fed[-sizes.KEPT - 1 :]]
    is_odd = fed and sizes.is_unusual(amounts[-1], amounts[:-1])
    odd = _OddSize(fed[-1].run_id, fed[-1].size, fed[-1].at) if is_odd else None
    return _as_json(reading, amounts, odd, now, zone)


def _first_day(now: float, zone: tzinfo) -> int:
    return rhythm.day_of(now, zone) - DAYS + 1


def _as_json(
    reading: rhythm.Reading, amounts: Sequence[int], odd: _OddSize | None, now: float, zone: tzinfo
) -> Json:
    first = _first_day(now, zone)
    return {
        "timezone": str(zone),
        "today": datetime.fromtimestamp(now, zone).date().isoformat(),
        "days": [reading.days.get(day) for day in range(first, first + DAYS)],
        "usual_times": [iso(at) for at in sorted(reading.usual_times)],
        "usual_weekdays": sorted(reading.weekdays),
        "usual_minutes_apart": reading.every,
        "usual_size": median_low(amounts) if amounts else None,
        "overdue_since": reading.overdue_since and iso(reading.overdue_since),
        "odd_size": odd and {"name": odd.name, "size": odd.size, "at": iso(odd.at)},
    }
