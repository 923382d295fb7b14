"""The deferred half of `FileArrivalSensor`."""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import AsyncIterator
from datetime import datetime
from typing import Any, Unpack

from airflow import settings
from airflow.triggers.base import BaseTrigger, TriggerEvent

from airflow_file_events import compat
from airflow_file_events.engine.reason_log import who_am_i
from airflow_file_events.keywords import (
    Address,
    Choosing,
    Delivering,
    Duration,
    Overdue,
    Timing,
    Waiting,
    spelled_out,
    split,
)
from airflow_file_events.model import values
from airflow_file_events.model.records import MAP_LIMIT, iso
from airflow_file_events.schedule.window import resolve_window
from airflow_file_events.triggers.resuming import after_worker_ends
from airflow_file_events.wait.plan import WaitPlan
from airflow_file_events.wait.waiter import Waiter

PROGRESS_KEY = "file_events_progress"
"""The XCom in which a deferred wait keeps its memory and status: a trigger has no other place to write."""
_SAVE_EVERY = 3.0
# Each save has the clock of every file, so a large wait saves more rarely.
_CLOCKS_A_SECOND = 2000


class _Keywords(Choosing, Delivering, Overdue, Timing, Waiting):
    pass


class FileArrivalTrigger(BaseTrigger):
    """Yields one event when the wait ends. Its payload has `files`, `exit_code` and `message`.

    It takes the sensor's keywords. As there is no run, a window such as "06:00" counts from today.
    """

    @spelled_out(_Keywords)
    def __init__(
        self,
        path: Address,
        *,
        conn_id: str | None = None,
        timeout: Duration | None = None,
        deadline: str | None = None,
        pause_at: str | None = None,
        map_limit: int = MAP_LIMIT,
        memory: dict[str, Any] | None = None,
        task_user: int | None = None,
        patient: bool = False,
        **keywords: Unpack[_Keywords],
    ) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        timing, others = split(Timing, {"path": path, "conn_id": conn_id, **keywords})
        late = values.accept_late(timing["accept_late"])
        end = None if late else timing["window_end"]
        today = datetime.now(settings.TIMEZONE).date()
        window = resolve_window(timing["window_start"], end, today, settings.TIMEZONE)
        ends_at = _instant(deadline) if timeout is None else time.time() + values.duration("timeout", timeout)
        plan = WaitPlan.parse(others, window, ends_at, map_limit)
        self.plan = plan.for_present_files() if late == "present" else plan
        self.pause_at, self.memory, self.task_user = _instant(pause_at), memory, task_user
        self.patient = patient
        """The folder has been seen before, so its absence is waited out."""

    def serialize(self) -> tuple[str, dict[str, Any]]:
        return "airflow_file_events.triggers.file_arrival.FileArrivalTrigger", {
            **self.plan.keywords(),
            **self.plan.times(),
            "pause_at": iso(self.pause_at) if math.isfinite(self.pause_at) else None,
            "map_limit": self.plan.map_limit,
            "memory": self.memory,
            "task_user": self.task_user,
            **({"patient": True} if self.patient else {}),
        }

    async def run(self) -> AsyncIterator[TriggerEvent]:
        changed = asyncio.Event()
        is_local = self.plan.criteria.location.is_local
        if progress := await self._saved_progress():
            self.memory = progress["memory"] or self.memory
            self.patient |= bool(progress.get("patient") or progress["status"]["last_scan"])
        waiter = Waiter(
            self.plan,
            self.log,
            self.memory,
            on_change=changed.set,
            # Even under one user id, the worker's groups and mounts may differ from ours.
            reads_for_task=not is_local or self.task_user is None,
            patient=self.patient,
        )
        saving = asyncio.create_task(self._keep_saving(waiter, changed)) if self.task_instance else None
        try:
            outcome = await after_worker_ends(self, waiter.run(pause_at=self.pause_at))
        finally:
            if saving:
                saving.cancel()
        is_large = len(outcome.files) + len(outcome.partial) > MAP_LIMIT
        payload = await asyncio.to_thread(outcome.to_json) if is_large else outcome.to_json()
        yield TriggerEvent({**payload, "seen_by": who_am_i()})

    def _coordinates(self) -> dict[str, Any]:
        task = self.task_instance
        return {name: getattr(task, name) for name in ("dag_id", "run_id", "task_id", "map_index")}

    async def _saved_progress(self) -> Any:
        """What an earlier triggerer saw during this same deferral."""
        if not self.task_instance:
            return None
        try:
            return await asyncio.to_thread(compat.xcom().get_one, key=PROGRESS_KEY, **self._coordinates())
        except Exception as error:
            self.log.warning("Cannot read what was seen before a restart: %s", error)
            return None

    async def _keep_saving(self, waiter: Waiter, changed: asyncio.Event) -> None:
        while await changed.wait():
            changed.clear()
            status, patient, memory = waiter.status(), waiter.is_patient, await waiter.memory()
            progress = {"memory": memory, "status": status, "patient": patient}
            try:
                await asyncio.to_thread(compat.xcom().set, PROGRESS_KEY, progress, **self._coordinates())
            except Exception as error:
                self.log.warning("Cannot save the progress of the wait: %s", error)
                changed.set()
            await asyncio.sleep(max(_SAVE_EVERY, len(memory.get("candidates", ())) / _CLOCKS_A_SECOND))


def _instant(moment: str | None) -> float:
    return math.inf if moment is None else datetime.fromisoformat(moment).timestamp()
