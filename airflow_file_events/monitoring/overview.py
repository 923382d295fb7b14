"""Views across every watcher and sensor."""

from __future__ import annotations

import time
from datetime import UTC, datetime

from airflow import settings
from sqlalchemy.orm import Session

from airflow_file_events.model.errors import InvalidDefinition
from airflow_file_events.monitoring import board, failures, health
from airflow_file_events.monitoring.access import Access
from airflow_file_events.monitoring.past_waits import KEPT, past_waits
from airflow_file_events.monitoring.sensors import sensor_rows
from airflow_file_events.monitoring.stored import Json
from airflow_file_events.monitoring.watchers import all_watchers
from airflow_file_events.schedule.dates import parse_zone


def overview(session: Session, access: Access, timezone: object = None) -> list[Json]:
    """`timezone` is for the morning board. One that this server does not know gives way to Airflow's."""
    try:
        zone = parse_zone(timezone)
    except InvalidDefinition:
        zone = parse_zone(settings.TIMEZONE)
    now, watchers = time.time(), all_watchers(session, access)
    rows, tallies = [], failures.tallies(session, access, [each.asset.id for each in watchers])
    for each in watchers:
        count, times = tallies[each.asset.id]
        row = health.with_failures(each.summary(access), count)
        rows.append(row | {"board": board.of_watcher(each, times, now, zone)})
    waits, last_runs = past_waits(session, access, datetime.now(UTC) - KEPT)
    for row in sensor_rows(session, access, last_runs):
        rows.append(row | {"board": board.of_sensor(waits.get(row["name"], []), now, zone)})
    return [
        row | {"needs_attention": health.needs_attention(row)} for row in sorted(rows, key=health.urgency)
    ]
