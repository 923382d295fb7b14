"""One turn of a `FileArrivalSensor` on a worker, in any mode."""

from __future__ import annotations

import asyncio
import math
import os
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk.configuration import conf
from airflow.sdk.exceptions import AirflowRescheduleException, AirflowSkipException

from airflow_file_events import compat, exceptions
from airflow_file_events.alerts import messages
from airflow_file_events.alerts.sending import NotSent, notify
from airflow_file_events.engine.reason_log import describe_error, who_am_i
from airflow_file_events.model import values
from airflow_file_events.model.errors import InvalidDefinition, StoreError
from airflow_file_events.model.names import quoted
from airflow_file_events.model.reasons import Reason
from airflow_file_events.model.records import FileRecord, exact_path, iso
from airflow_file_events.run_notes import note_skipped_wait
from airflow_file_events.schedule.window import parse_time, resolve_window
from airflow_file_events.sensors.base import SensorBase
from airflow_file_events.sensors.lateness import Lateness
from airflow_file_events.sensors.only_new import TakenFiles
from airflow_file_events.sensors.results import STATE_KEY, save_result, state_of_try
from airflow_file_events.state.documents import Damaged
from airflow_file_events.templating import run_date
from airflow_file_events.triggers.file_arrival import PROGRESS_KEY, FileArrivalTrigger
from airflow_file_events.wait.late import due_time, late_time
from airflow_file_events.wait.plan import Ending, Outcome, WaitPlan
from airflow_file_events.wait.waiter import Waiter
from airflow_file_events.xcoms import push_results

if TYPE_CHECKING:
    from airflow.sdk import Context

_FAILURES: dict[Ending, type[Exception]] = {
    Ending.NO_MATCH: exceptions.FileNotArrived,
    Ending.UNREADABLE: exceptions.FileUnreadable,
    Ending.UNAVAILABLE: exceptions.FolderUnavailable,
    Ending.OUTSIDE_WINDOW: exceptions.FileOutsideWindow,
    Ending.INTERNAL: exceptions.InternalError,
    Ending.INVALID: exceptions.InvalidRenderedDefinition,
    Ending.TOO_MANY: exceptions.TooManyFiles,
    Ending.GONE: exceptions.FilesGone,
}
_SAVE_EVERY = 3.0
_SCHEDULER_LAG = 5.0
# A network mount may go on saying for a moment that a new file is not there.
_LOOKS_FOR_FILE = 5


class Attempt:
    def __init__(self, sensor: SensorBase, context: Context) -> None:
        self._sensor, self._context, self._log = sensor, context, sensor.log
        self._task = context["ti"]
        self._store, self._state = context["task_state_store"], state_of_try(context)
        try:
            sensor.refuse_only_new_if(mapped=self._task.map_index not in (None, -1))
        except InvalidDefinition as error:
            self._fail(Outcome(Ending.INVALID, str(error)))
        self._taken = TakenFiles(context, sensor.memory_asset) if sensor.only_new else None

    def start(self) -> list[FileRecord]:
        if files := self._sensor.files_again(self._context):
            message = "This run was given its files by its conf, or from an earlier try."
            save_result(self._store, self._state, Outcome(Ending.ARRIVED, message, files), replayed=True)
            return self._hand_on(files)
        if files is not None and self._task.map_index not in (None, -1):
            raise AirflowSkipException("This run names no file in this instance's folder.")
        plan = self._plan()
        try:
            earlier = self._taken.earlier_result() if self._taken else None
            if self._taken and not earlier and not self._state.get("memory"):
                self._state["memory"] = self._taken.first_memory(plan.criteria)
        except Damaged as error:
            remedy = f"To start afresh, delete the state of the asset {self._sensor.memory_asset.name!r}."
            self._fail(Outcome(Ending.INTERNAL, f"The memory of only_new is damaged at {error}. {remedy}"))
        return self._finish(earlier) if earlier else self._wait(plan)

    def resume(self, event: dict[str, Any]) -> list[FileRecord]:
        task = self._task
        compat.delete_xcom(task, PROGRESS_KEY)
        plan, outcome = self._plan(), Outcome.from_json(event)
        self._remember(outcome)
        is_local = plan.criteria.location.is_local
        if (
            outcome.ending is Ending.UNAVAILABLE
            and self._state["listed"]
            and not event["status"]["last_scan"]
        ):
            if not self._state.get("triggerer_missed"):  # It may be missing for everyone just now.
                return self._wait(plan, triggerer_missed=True)
            outcome.message = (
                f"Cannot watch path={event['status']['place']!r}: {event['status']['error'].rstrip('.')}."
                f" The worker could list it, but the triggerer on {event['seen_by']} cannot. Give both the"
                " same access, pin the task to a triggerer with `queue`, or use mode='reschedule'."
            )
        elif is_local and (unseen := _not_here(outcome.files)):
            outcome = Outcome(
                Ending.UNAVAILABLE,
                f"The triggerer on {event['seen_by']} saw {quoted(unseen[0]['path'])}, but the worker on"
                f" {who_am_i()} does not. It has been removed, or the two see different disks.",
            )
        elif is_local and (
            outcome.ending is Ending.UNREADABLE
            or not all(os.access(exact_path(f), os.R_OK, effective_ids=True) for f in outcome.files)
        ):
            return self._wait(plan)
        return self._wait(plan) if outcome.ending is Ending.PENDING else self._finish(outcome)

    def trigger_failed(self, error: Exception) -> NoReturn:
        self._fail(Outcome(Ending.INTERNAL, f"The trigger failed: {error}"))

    def _plan(self) -> WaitPlan:
        sensor = self._sensor
        try:
            late = values.accept_late(sensor.accept_late)
            window = resolve_window(
                sensor.window_start, None if late else sensor.window_end, *run_date(self._context)
            )
            parse_time("late_after", sensor.late_after)
            due = due_time(
                sensor.late_after, sensor.window_start, sensor.window_end, *run_date(self._context)
            )
            self._state["due_at"] = iso(due) if due < math.inf else None
            plan = sensor.plan(
                sensor.without_archives(sensor.keywords(), self._context),
                window=window,
                deadline=self._state["began_at"] + sensor.timeout,
            )
            return plan.for_present_files() if late == "present" else plan
        except InvalidDefinition as error:
            self._fail(Outcome(Ending.INVALID, str(error)))
        except StoreError as error:
            self._fail(Outcome(Ending.UNAVAILABLE, describe_error(error)))

    def _wait(self, plan: WaitPlan, triggerer_missed: bool = False) -> list[FileRecord]:
        sensor = self._sensor
        expected_by = late_time(sensor.late_after if self._alerts(plan) else None, *run_date(self._context))
        late = Lateness(sensor, self._context, expected_by, self._state.get("late"))
        hands_over = sensor.deferrable or sensor.reschedule
        while True:
            outcome = asyncio.run(self._look(plan, hands_over and not late.is_sending, late.due))
            if outcome.ending is Ending.PENDING and outcome.status:
                late.review(plan, outcome.status)
            else:
                late.linger()
            if outcome.overdue and outcome.memory and outcome.status:
                self._tell_overdue(plan, outcome.overdue, outcome.status)
                outcome.memory["told"] = [*outcome.memory.get("told", ()), *(r.name for r in outcome.overdue)]
            sending, self._state["late"] = late.is_sending, late.memory
            is_listed = bool(outcome.status and outcome.status["last_scan"])
            self._state["triggerer_missed"] = triggerer_missed and is_listed
            self._remember(outcome)
            is_local = plan.criteria.location.is_local
            if is_local and outcome.ending in (Ending.UNAVAILABLE, Ending.UNREADABLE):
                outcome.message += f"\nThat is as the worker on {who_am_i()} sees it."
            if outcome.ending is not Ending.PENDING:
                return self._finish(outcome)
            if hands_over and not sending and not outcome.overdue:
                break
        if sensor.deferrable:
            arguments: dict[str, Any] = plan.keywords() | plan.times()
            trigger = FileArrivalTrigger(
                **arguments,
                pause_at=iso(late.due) if late.due < math.inf else None,
                map_limit=plan.map_limit,
                memory=outcome.memory,
                task_user=os.geteuid(),
                patient=self._state["listed"] and not is_listed,
            )
            sensor.defer(trigger=trigger, method_name="execute_complete")
        # Airflow may take one heartbeat to see this process end, and fails a task that is due again by then.
        earliest = time.time() + conf.getint("workers", "min_heartbeat_interval") + _SCHEDULER_LAG
        again_at = max(earliest, min(time.time() + sensor.poke_interval, outcome.check_again_at, late.due))
        raise AirflowRescheduleException(datetime.fromtimestamp(again_at, UTC))

    async def _look(self, plan: WaitPlan, once: bool, pause_at: float) -> Outcome:
        changed = asyncio.Event()
        waiter = Waiter(
            plan, self._log, self._state.get("memory"), on_change=changed.set, patient=self._state["listed"]
        )
        waiting = asyncio.create_task(waiter.run(once=once, pause_at=pause_at))
        while not (await asyncio.wait([waiting], timeout=_SAVE_EVERY))[0]:
            if changed.is_set():
                changed.clear()
                progress = {**self._state, "status": waiter.status(), "memory": await waiter.memory()}
                await asyncio.to_thread(self._store.set, STATE_KEY, progress)
        return waiting.result()

    def _alerts(self, plan: WaitPlan) -> bool:
        """Every day of a backfill is past its time, and that is no news."""
        return not plan.only_present and self._context["dag_run"].run_type != "backfill"

    def _tell_overdue(self, plan: WaitPlan, groups: list[Reason], status: dict[str, Any]) -> None:
        name = f"{self._sensor.dag_id}.{self._sensor.task_id}"
        alert = messages.incomplete({**status, "name": name}, time.time(), groups, len(groups))
        self._log.warning("%s", alert["text"])
        for callback in self._sensor.on_late if self._alerts(plan) else ():
            try:
                notify(callback, alert, self._context)
            except NotSent as error:
                self._log.warning("The alert has not been sent. %s", error)

    def _remember(self, outcome: Outcome) -> None:
        listed = self._state["listed"] or bool(outcome.status and outcome.status["last_scan"])
        self._state |= {"memory": outcome.memory, "status": outcome.status, "listed": listed}
        if outcome.ending is Ending.PENDING:  # Any other is stored with its result.
            self._store.set(STATE_KEY, self._state)

    def _finish(self, outcome: Outcome) -> list[FileRecord]:
        if outcome.ending is not Ending.ARRIVED:
            self._fail(outcome)
        save_result(self._store, self._state, outcome)
        if self._taken:
            self._taken.record(outcome.files, outcome.memory)
        self._log.info("%s", outcome.message)
        return self._hand_on(outcome.files)

    def _hand_on(self, files: list[FileRecord]) -> list[FileRecord]:
        self._sensor.note_taken(self._context, files)
        push_results(self._context, files)
        return files

    def _fail(self, outcome: Outcome) -> NoReturn:
        code, sensor = outcome.ending.exit_code, self._sensor
        save_result(self._store, self._state, outcome)
        self._task.xcom_push("exit_code", code)
        if outcome.partial:
            self._task.xcom_push("partial_files", outcome.partial)
        error = _FAILURES[outcome.ending](outcome.message)
        if sensor.never_fail or (sensor.soft_fail and code in (1, 3) and outcome.ending is not Ending.GONE):
            note_skipped_wait(self._context, outcome.message)
            raise AirflowSkipException(outcome.message) from error
        raise error


def _not_here(files: list[FileRecord]) -> list[FileRecord]:
    for _ in range(_LOOKS_FOR_FILE):
        if not (files := [file for file in files if not os.path.exists(exact_path(file))]):
            break
        time.sleep(1)
    return files
