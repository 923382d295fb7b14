"""A watcher: takes over its ledger, runs its parts, and starts again after any fault."""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, Iterable, Sequence
from typing import Any

from airflow_file_events.engine.reason_log import describe_error
from airflow_file_events.model.names import printable
from airflow_file_events.schedule.firing_times import Schedule
from airflow_file_events.selection import patterns
from airflow_file_events.state.store import HOUSEKEEPING, URGENT, PatientState, TriggererState, ranked
from airflow_file_events.stores.retry import backoff
from airflow_file_events.watch import commands, mailbox
from airflow_file_events.watch.activation import Activation
from airflow_file_events.watch.alerting import Alerting, ObservedStatus, Send
from airflow_file_events.watch.crowd import Crowd, Member
from airflow_file_events.watch.expectations import Expectations
from airflow_file_events.watch.firing import Firings
from airflow_file_events.watch.head_start import glance
from airflow_file_events.watch.host import Host
from airflow_file_events.watch.ledger import Ledger, Outdated
from airflow_file_events.watch.outbox import Payload
from airflow_file_events.watch.settings import WatchSettings
from airflow_file_events.watch.tenure import NewerLedger, Superseded
from airflow_file_events.watch.watch_pass import WatchPass

# Long enough for Airflow to cancel us, if the other activation is the rightful one.
_YIELD_FOR = 10.0
_HEALTHY_AFTER = 300.0


class Watcher:
    """Owns the status and the alerts, which outlive activations. The trigger takes its `portions`."""

    def __init__(self, settings: WatchSettings, host: Host, send: Send | None = None) -> None:
        """Build it off the loop, as holidays are slow to load. Without `send`, alerts are only logged."""
        self.settings, self.host = settings, host
        location = settings.criteria.location
        self._schedule = Schedule(**settings.schedule or {"timezone": "UTC"})
        self.status = ObservedStatus(
            host.log,
            name=settings.name,
            place=printable(location.show(location.path)),
            conn_id=location.conn_id,
            events=settings.events,
            include=patterns.show_some(settings.criteria.include),
            exclude=patterns.show_some(settings.criteria.exclude),
            schedule=str(self._schedule) if settings.schedule else None,
        )
        self._state = PatientState(host.state, self._report_state)
        self._alerting = Alerting(settings.alerts, host, self._state, self.status, send)
        self._activation: Activation | None = None
        self._portions: asyncio.Queue[Sequence[Payload]] = asyncio.Queue(1)
        self._member = Member(settings.name, host.state, self.status.sign_of_life)
        self._opening_rank: float | None = time.monotonic()
        """None once the ledger is open."""
        self._glance: asyncio.Task[None] | None = None
        if isinstance(host.state, TriggererState):
            host.state.rank = self._rank

    async def portions(self) -> AsyncGenerator[Sequence[Payload], None]:
        """Events for ever, a few at a time. `confirm` each once Airflow has stored it."""
        with Crowd.joined_by(self._member):
            tasks = []
            if not self.settings.schedule:  # One that has a schedule leaves its store alone until it fires.
                tasks.append(asyncio.create_task(glance(self.settings.criteria, self._move_up)))
                self._glance = tasks[0]
            try:
                await self._alerting.load()
                parts = self._alerting.run(), self._keep_activating(), self._keep_reporting()
                tasks += map(asyncio.create_task, parts)
                while True:
                    yield await self._portions.get()
            finally:
                for task in tasks:
                    task.cancel()
                if tasks:
                    await asyncio.wait(tasks)

    def confirm(self, payloads: Iterable[Payload]) -> None:
        if self._activation:
            self._activation.outbox.confirm(payloads)

    def _rank(self) -> float:
        """Events and requests first. Then starting watchers, one after the other, so each starts soonest."""
        if commands.KEY in self._member.mail:
            return URGENT
        if self._opening_rank is not None:
            return self._opening_rank
        return URGENT if self._activation and self._activation.outbox.has_unwritten else HOUSEKEEPING

    def _move_up(self, newest_file: float) -> None:
        if self._opening_rank is not None:
            self._opening_rank = -newest_file

    async def _keep_reporting(self) -> None:
        while True:
            try:
                with ranked(HOUSEKEEPING):
                    await self.status.keep_writing(self._state, self._measure)
            except Exception as error:
                # As a fault of its state, it also takes the watcher out of the pulse.
                self.status.report("state", f"Cannot write the status: {printable(repr(error))[:500]}")
                await asyncio.sleep(_HEALTHY_AFTER)
                self.status.report("state", None)

    async def _keep_activating(self) -> None:
        failures, may_resume = 0, True
        while True:
            began, pause = time.monotonic(), _YIELD_FOR
            try:
                await self._activate(may_resume=may_resume)
            except* Outdated:
                pause = 0
            except* Superseded:
                self.host.log.info("Another triggerer has taken over %s.", self.settings.name)
            except* NewerLedger as group:
                self.status.report("ledger", describe_error(group.exceptions[0]))
                pause = _HEALTHY_AFTER
            except* Exception as group:
                logging.getLogger(__name__).exception("The watcher %s failed", self.settings.name)
                self.status.report("ledger", f"Internal error: {printable(repr(group.exceptions[0]))[:500]}")
                failures = 1 if time.monotonic() - began > _HEALTHY_AFTER else failures + 1
                pause = backoff(failures, longest=_HEALTHY_AFTER)
            self._activation, self.status.live, may_resume = None, dict, False
            self._opening_rank = time.monotonic()
            await asyncio.sleep(pause)

    async def _activate(self, *, may_resume: bool) -> None:
        if not (may_resume and await (ledger := Ledger(self._state)).resume()):
            await (ledger := Ledger(self._state)).open()
        activation = self._activation = Activation(
            self.settings, self.host, self._state, ledger, self.status, self._member
        )
        activation.dispatcher.on_overdue = self._alerting.incomplete
        self.status.report("ledger", None)
        if activation.outbox.last and not activation.reminders.resume():
            await activation.reminders.read_progress()
        activation.outbox.discard_through(activation.reminders.collected_through)
        if ledger.damaged:
            await ledger.compact()
        await mailbox.obey(activation, only_skips=True)  # One that was asked for in a pause comes first.
        self._opening_rank = None
        if self._glance:
            self._glance.cancel()
        async with asyncio.TaskGroup() as parts:
            parts.create_task(Expectations(activation, self._schedule, self._alerting).run())
            parts.create_task(activation.outbox.keep_writing())
            parts.create_task(ledger.keep_compact())
            parts.create_task(mailbox.keep_reading(activation))
            if self.settings.schedule or self.settings.alerts.expect_every:
                parts.create_task(Firings(activation, self._schedule, self._alerting).run())
            else:
                parts.create_task(activation.scanner.follow(WatchPass))
            while True:
                await self._portions.put(await activation.outbox.next_portion())

    def _report_state(self, error: Exception | None) -> None:
        self.status.report(
            "state", f"Airflow's state store fails: {describe_error(error)}" if error else None
        )

    def _measure(self, record: dict[str, Any]) -> None:
        self.host.gauge("failing", record["state"] == "failing")
        for name in ("tracked", "pending", "in_flight", "uncollected"):
            self.host.gauge(name, record.get("counts", {}).get(name, 0))
