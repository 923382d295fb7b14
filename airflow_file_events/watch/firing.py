"""Runs a watcher by its schedule."""

from __future__ import annotations

import asyncio
import gc
import math
import time
from collections import Counter
from contextlib import suppress
from functools import lru_cache, partial
from typing import NoReturn

from airflow_file_events.engine.clock import Alarm, to_steady
from airflow_file_events.engine.tracked import Clocks
from airflow_file_events.model.errors import InvalidDefinition, StoreError
from airflow_file_events.model.records import iso
from airflow_file_events.schedule.firing_times import Schedule
from airflow_file_events.stores.registry import store_class
from airflow_file_events.watch.activation import Activation
from airflow_file_events.watch.alerting import Alerting
from airflow_file_events.watch.crowd import Crowd
from airflow_file_events.watch.firing_pass import BaselinePass, PunctualPass
from airflow_file_events.watch.misfire import ON_TIME, ON_TIME_AFTER_START, Plan, plan_firing
from airflow_file_events.watch.no_data import NoData
from airflow_file_events.watch.watch_pass import WatchPass

_TRIES_AFTER_END = 3600.0
# Many watchers fire on the hour. They get ready beforehand, and let all listings begin before they go on.
_LEAD = 3.0
_RUSH_PER_FIRING = 0.0006
_RUSH, _COLLECT_BEFORE = 300, 1.0


@lru_cache(maxsize=1)
def _turnstile(_: asyncio.AbstractEventLoop) -> asyncio.Semaphore:
    return asyncio.Semaphore(4)


async def _take_turn() -> None:
    """Lets a few firings go on in each turn of the loop, which other triggers share."""
    async with _turnstile(asyncio.get_running_loop()):
        await asyncio.sleep(0)


class Firings:
    """Has the scanner run a pass at each firing, or through each open period, and rests in between."""

    def __init__(self, activation: Activation, schedule: Schedule, alerting: Alerting) -> None:
        self._activation, self._schedule = activation, schedule
        self._settings, self._status = activation.settings, activation.status
        self._meta, self._scanner = activation.meta, activation.scanner
        self._no_data, self._clocks = NoData(activation, schedule, alerting), Clocks()
        self._gives_up_at = schedule.end + _TRIES_AFTER_END

    async def run(self) -> None:
        await asyncio.to_thread(self._load_store)
        await self._no_data.start()
        async with asyncio.TaskGroup() as parts:
            if self._settings.alerts.expect_every and not self._schedule.cron:
                parts.create_task(self._no_data.keep_expecting())
            await (self._keep_firing() if self._schedule.cron else self._keep_opening())

    async def _keep_firing(self) -> NoReturn:
        if self._settings.criteria.notification_queue:
            self._activation.host.log.info("Each firing lists the folder, so notification_queue is not read.")
        due, _, missed_files = await self._plan(ON_TIME_AFTER_START)
        await self._take_baseline(due, missed_files)
        while True:
            if time.time() < due:
                await self._rest(due, wakes_early=True)
                if time.time() > due + ON_TIME and (due := (await self._plan(ON_TIME)).due) > time.time():
                    continue
            self._keep_due(due := await self._fire(due))

    async def _plan(self, on_time: float) -> Plan:
        owed = self._meta.due
        plan = await asyncio.to_thread(
            plan_firing, self._schedule, owed, time.time(), on_time, self._meta.begun
        )
        if owed and plan.is_late:
            then = "Checking once now" if plan.due == owed else "It is not made up for"
            self._activation.host.log.info("The firing of %s was missed. %s.", iso(owed), then)
        self._keep_due(plan.due)
        return plan

    async def _fire(self, due: float) -> float:
        """Tries until the store answers, however long that takes. Returns the time of the next firing."""
        delivered = self._meta.delivered
        crowd = Crowd.current()

        async def wait_for_time() -> None:
            while time.time() < due:
                await Alarm().sleep(to_steady(due))

        async def let_others_list() -> None:
            if crowd.is_large:
                await asyncio.sleep(due + crowd.firings[due] * _RUSH_PER_FIRING - time.time())
                await _take_turn()
            self._note_begun(due)

        make = partial(PunctualPass, wait_for_time, let_others_list, self._schedule, due, self._clocks)
        if time.time() >= due:
            self._note_begun(due)
        crowd.firings[due] += 1
        if crowd.firings[due] == _RUSH and (lead := due - time.time()) > _COLLECT_BEFORE:
            # So many new objects bring on a full garbage collection, which would delay half the listings.
            asyncio.get_running_loop().call_later(lead - _COLLECT_BEFORE, gc.collect)
        try:
            firing = await self._scanner.follow(make, self._gives_up_at)
        finally:
            crowd.firings -= Counter([due])
        if firing is None:
            return math.inf
        self._clocks = firing.finish()
        if self._meta.delivered == delivered and not firing.has_data:
            await self._no_data.after_empty_firing(due, firing.listed_at, bool(self._clocks.files))
        return firing.next_firing

    def _note_begun(self, due: float) -> None:
        self._show_start()
        if self._settings.skip_missed:
            self._meta.begun = due
            self._activation.outbox.write_soon()

    async def _keep_opening(self) -> NoReturn:
        period, missed = self._schedule.open_period, (self._meta.due or math.inf) <= time.time()
        opens, closes = await asyncio.to_thread(period, time.time())
        self._keep_due(opens)
        await self._take_baseline(opens, missed)
        while True:
            await self._rest(opens)
            self._status.update(next_firing=None)
            await self._scanner.follow(WatchPass, closes)
            opens, closes = await asyncio.to_thread(period, max(closes, time.time()))
            self._keep_due(opens)

    async def _take_baseline(self, due: float, missed: bool) -> None:
        """`initial_load` and `skip_missed` are about the watcher's start, not about its first firing."""
        scanner, start = self._scanner, self._schedule.start
        if self._settings.schedule and self._meta.covered and not missed:
            scanner.skips_missed = False  # What waits in the folder came on time.
        if (scanner.skips_missed or not self._settings.initial_load) and max(
            start, time.time()
        ) < due < math.inf:
            await self._rest(start, shown=due)
            await scanner.follow(partial(BaselinePass, self._schedule), self._gives_up_at)

    async def _rest(self, until: float, shown: float | None = None, *, wakes_early: bool = False) -> None:
        while (now := time.time()) < until:
            not_started = now < self._schedule.start and until < math.inf
            if self._meta.skipping and not not_started and until < math.inf:
                # Now, so that the skipped files can be replayed before the next firing.
                await self._scanner.follow(partial(BaselinePass, self._schedule), until)
                continue
            if until == math.inf:
                self._status.update(state="expired", next_firing=None)
                self._status.report("store", None)
            else:
                state = "not_started" if not_started else "outside_schedule"
                self._status.update(state=state, next_firing=iso(shown or until))
            wake_at = min(until, self._schedule.start) if not_started else until
            if wakes_early and Crowd.current().is_large and wake_at == until:
                wake_at -= _LEAD
                if now >= wake_at:
                    break
            await self._activation.dispatcher.skipped.sleep(to_steady(wake_at))
        await _take_turn()
        if time.time() >= until:
            self._show_start()

    def _show_start(self) -> None:
        if self._status.fields["state"] in ("not_started", "outside_schedule"):
            self._status.update(state="starting")

    def _keep_due(self, due: float) -> None:
        if self._settings.schedule:
            self._meta.due = due if due < math.inf else None
            self._activation.outbox.write_soon()

    def _load_store(self) -> None:
        """Importing a client library can take a second, which the first firing should not wait for."""
        with suppress(StoreError, InvalidDefinition):  # The firing reports it.
            store_class(self._settings.criteria.location.scheme)
