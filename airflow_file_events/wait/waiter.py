"""Runs a sensor's wait: the same code in the triggerer, on a worker and in a shell."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from airflow_file_events.engine import clock
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.patience import GRACE, Patience
from airflow_file_events.engine.reason_log import Log, ReasonLog, describe_error
from airflow_file_events.engine.shared_store import SharedStore
from airflow_file_events.engine.subscription import LONGEST_SILENCE, Subscription, follow
from airflow_file_events.model.errors import FolderMissing, InvalidDefinition, NotAFolder, StoreError
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import printable
from airflow_file_events.model.reasons import Reason, Reasons, Why, show_time
from airflow_file_events.model.records import MAP_LIMIT, iso
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.group_rules import GroupWait
from airflow_file_events.wait.memory import WaitMemory
from airflow_file_events.wait.plan import Ending, Outcome, WaitPlan
from airflow_file_events.wait.rules import Wait


class _WaitSubscription(Subscription):
    def __init__(self, wait: Wait) -> None:
        super().__init__(wait.tracker)
        self.wait = wait

    def saw(self, files: Sequence[FileInfo], absent_at: float | None) -> None:
        self.wait.saw(files, clock.now(), absent_at)

    def first_listing_ended(self, listing: Listing) -> None:
        self.wait.first_listing_ended(listing, clock.now())

    @property
    def listed_at(self) -> float | None:
        return self.folder.listing.started_at if self.folder.listing and self.tracker.has_listed else None

    def reasons(self, *, live: bool = False) -> Reasons:
        reasons = super().reasons(live=live)
        reasons.counts[Why.TOO_EARLY] = self.wait.memory.leftovers
        reasons.at_least.discard(Why.TOO_EARLY)
        if self.tracker.has_listed and (missing := self.wait.missing()):
            reasons.sample[:0] = [Reason(pattern, Why.MISSING) for pattern in missing]
            reasons.counts[Why.MISSING] = len(missing)
        return reasons


class Waiter:
    """One wait. `run` never raises: every way to end is an `Outcome`."""

    def __init__(
        self,
        plan: WaitPlan,
        log: Log,
        saved: Mapping[str, Any] | None = None,
        *,
        on_change: Callable[[], None] = lambda: None,
        reads_for_task: bool = True,
        patient: bool = False,
    ) -> None:
        """A `patient` wait has seen the folder before, so it takes its absence for a passing fault."""
        self._plan, self._log, self._saved = plan, log, dict(saved or {})
        self._reads_for_task, self._on_change = reads_for_task, on_change
        self._reason_log = ReasonLog(log, lambda _: on_change())
        self._subscription: _WaitSubscription | None = None
        self._error: Exception | None = None
        self._ends_at = max(time.time(), min(plan.window.end, plan.deadline))
        awaits_folder = plan.wait_for_folder and not plan.only_present
        self._patience = Patience(self._ends_at, expects_folder=patient or awaits_folder)
        self._once = False

    async def run(self, *, once: bool = False, pause_at: float = math.inf) -> Outcome:
        """With `once`, look a single time. It returns a pending outcome then, and at `pause_at`."""
        plan, patience, self._once = self._plan, self._patience, once
        patience.pause_at = -math.inf if once else pause_at
        if once:  # Or each look would begin its own grace, and none would be the last.
            patience.until = min(plan.window.end, plan.deadline)
        try:
            outcome = await follow(plan.criteria, patience, self._wait, self._show_fault) or Outcome(
                Ending.PENDING
            )
        except InvalidDefinition as error:
            outcome = Outcome(Ending.INVALID, describe_error(error))
        except (StoreError, TimeoutError) as error:
            self._error = error
            outcome = Outcome(Ending.UNAVAILABLE, self._explain(error))
            is_awaited = isinstance(error, FolderMissing) and plan.wait_for_folder
            if is_awaited and plan.only_present and not self.is_patient:
                text = f"The wait takes only what is present, and there is no folder. {describe_error(error)}"
                outcome = Outcome(Ending.NO_MATCH if plan.min_files else Ending.ARRIVED, text)
        except Exception as error:
            logging.getLogger(__name__).exception("The wait failed")
            outcome = Outcome(Ending.INTERNAL, f"Internal error: {printable(repr(error))}")
        outcome.status = self.status(outcome.ending)
        # So many clocks take seconds to store, and have done their work.
        outcome.memory = await self.memory(with_clocks=len(outcome.files) <= MAP_LIMIT)
        return outcome

    @property
    def is_patient(self) -> bool:
        return self._patience.expects_folder

    async def memory(self, *, with_clocks: bool = True) -> dict[str, Any]:
        """As it is when this is called."""
        if (subscription := self._subscription) is None:
            return self._saved
        wait = subscription.wait
        finish = wait.snapshot(clock.now(), subscription.listed_at, with_clocks=with_clocks)
        is_large = with_clocks and max(len(wait.tracker.files), len(wait.memory.clocks.files)) > MAP_LIMIT
        return await asyncio.to_thread(finish) if is_large else finish()

    def status(self, ending: Ending = Ending.PENDING) -> dict[str, Any]:
        """What the page shows of this wait."""
        plan, subscription = self._plan, self._subscription
        location = plan.criteria.location
        error = self._error or (subscription and subscription.error)
        is_live = ending is Ending.PENDING and not self._once
        reasons = subscription.reasons(live=is_live) if subscription else Reasons()
        return {
            "format": 1,
            "place": printable(location.show(location.path)),
            "conn_id": location.conn_id,
            **(subscription.tracker.selection.to_json() if subscription else {}),
            **plan.times(),
            "min_files": 1 if plan.criteria.delivery.has_groups else plan.min_files,
            "state": ending.label,
            "updated_at": iso(time.time()),
            "last_scan": iso(subscription.listed_at) if subscription and subscription.listed_at else None,
            "error": describe_error(error) if error else subscription and subscription.folder.feed_problem,
            "is_failing": bool(error) and not (plan.wait_for_folder and isinstance(error, FolderMissing)),
            "reasons": reasons.to_json(),
        }

    def _show_fault(self, error: Exception) -> None:
        self._error = error
        self._reason_log.tell_fault(error)
        self._on_change()

    async def _wait(self, shared: SharedStore, selection: Selection) -> Outcome:
        self._log.info("%s", _announce(self._plan, selection))
        self._saved, self._error, capacity = await self.memory(), None, 0
        while True:
            memory = WaitMemory(self._saved, reads_for_task=self._reads_for_task)
            rules = GroupWait if selection.criteria.delivery.has_groups else Wait
            subscription = _WaitSubscription(rules(self._plan, selection, memory, capacity))
            async with subscription.subscribed(shared, self._patience, use_feed=not self._once):
                self._subscription = subscription
                if outcome := await self._follow(subscription):
                    return outcome
            capacity = subscription.wait.capacity * 16

    async def _follow(self, subscription: _WaitSubscription) -> Outcome | None:
        """None when the wait must begin again with room for more files."""
        wait, asked_for, edge_passed, too_old = subscription.wait, -math.inf, None, None
        while True:
            listed_at, now = subscription.listed_at, clock.now()
            if listed_at is not None and subscription.may_decide:
                if wait.is_cramped():
                    return None
                if not (self._once or subscription.folder.is_live) and wait.may_lack_parts(now, listed_at):
                    if listed_at != too_old:
                        too_old = listed_at
                        subscription.folder.list_for(subscription)
                elif not subscription.error and (
                    outcome := wait.decide(now, listed_at, subscription.reasons)
                ):
                    if outcome.describe:
                        await asyncio.to_thread(outcome.described)
                    if not outcome.files:
                        await subscription.check_guess()
                    return outcome
            error = subscription.error
            if isinstance(error, FolderMissing) and listed_at is None:
                wait.memory.folder_is_missing(now)
                self._saved = await self.memory()
            self._reason_log.update(subscription)
            is_idle = subscription.is_caught_up and not (self._once and subscription.is_reading)
            if (error or is_idle) and now.wall >= self._patience.pause_at:
                due = now.wall + wait.tracker.next_due() - now.steady
                return Outcome(Ending.PENDING, check_again_at=min(due, wait.next_decision(listed_at or 0.0)))
            needs_listing_at = max(self._ends_at, wait.next_edge(listed_at) if listed_at else 0.0)
            if now.wall >= needs_listing_at + LONGEST_SILENCE:
                self._patience.give_up(TimeoutError("The store gave no answer"))
            wake_at = [
                self._patience.pause_at,
                self._ends_at + GRACE,
                needs_listing_at + LONGEST_SILENCE,
            ]
            if listed_at is not None:
                edge = wait.next_edge(listed_at)
                if asked_for < edge <= now.wall:
                    asked_for = edge
                    subscription.folder.list_for(subscription)
                if edge != edge_passed:
                    edge_passed = edge
                    self._on_change()  # What was there at an edge of the window must be remembered.
                wake_at += [edge, wait.next_decision(listed_at)]
            soonest = min((moment for moment in wake_at if moment > now.wall), default=math.inf)
            await subscription.step(min(clock.to_steady(soonest), self._reason_log.due(subscription)))

    def _explain(self, error: Exception) -> str:
        location = self._plan.criteria.location
        text = f"Cannot watch path={location.show(location.path)!r}: {describe_error(error).rstrip('.')}."
        if isinstance(error, NotAFolder):
            return f"{text} It is a file where a folder is expected: name its folder, or leave out `include`."
        if isinstance(error, FolderMissing) and not self._plan.wait_for_folder:
            text += " To wait for the folder, set wait_for_folder=True."
            if self._plan.criteria.last_part_is_pattern() is None:
                text += " To wait for a file of that name, give the name as `include`."
        return text


def _announce(plan: WaitPlan, selection: Selection) -> str:
    amount = f"{plan.min_files} files of " if plan.min_files > 1 else ""
    text = f"Waiting for {'a whole group of ' * plan.criteria.delivery.has_groups}{amount}{selection}"
    text += f", unchanged for {selection.stable_for:g} s" if selection.stable_for else ""
    text += f", with the marker {printable(plan.criteria.done_file)}" if plan.criteria.done_file else ""
    text += f", arriving from {show_time(plan.window.start)}" if plan.window.start > -math.inf else ""
    text += ", among the files that are present" if plan.only_present else ""
    until = min(plan.window.end, plan.deadline)
    return text + (f", until {show_time(until)}." if until < math.inf else ".")
