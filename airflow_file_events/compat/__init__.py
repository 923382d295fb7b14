"""Every call into Airflow's internals, and every difference between its versions.

A name is looked up when it is used, so one that Airflow moves breaks only the feature that needs it. The
page and the commands take theirs from `database` and `api_server`. tests/test_compat.py covers each.
"""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

log = logging.getLogger(__name__)


class AirflowChanged(RuntimeError):
    """This version of Airflow lacks an internal name that a feature needs."""


@contextmanager
def _needed_to(purpose: str) -> Iterator[None]:
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise AirflowChanged(
            f"Cannot {purpose} on this version of Airflow ({error}). Upgrade airflow-file-events."
        ) from error


def _is_3_3() -> bool:
    import airflow

    return airflow.__version__.startswith("3.3.")


def merges_asset_events_unasked() -> bool:
    return _is_3_3()


def fails_a_task_that_resumes_early() -> bool:
    """Whether a task fails if the worker that deferred it reports back once it has been queued again."""
    return _is_3_3()


def has_tabs_on_assets() -> bool:
    return not _is_3_3()


def can_pin_to_a_triggerer(event_trigger: object) -> bool:
    """Airflow 3.3 would ignore a watcher's `queue`."""
    return bool(getattr(event_trigger, "supports_triggerer_queue", True))


def _kind_of_line() -> str:
    line = getattr(sys.modules.get("airflow.sdk.execution_time.task_runner"), "SUPERVISOR_COMMS", None)
    return type(line).__name__


async def ask(owner: object, method: str, *args: Any) -> Any:
    """Call a blocking method that reaches Airflow, or its asynchronous twin where that is safe.

    In a task, a twin that is cancelled keeps the lock on the line to the supervisor, and the next call waits
    for ever. A thread always finishes. The state store has no twins before Airflow 3.3.2.
    """
    if _kind_of_line() == "InProcessSupervisorComms":  # That of `dag.test()` takes one plain call at a time.
        return getattr(owner, method)(*args)
    if _kind_of_line() != "CommsDecoder" and (twin := getattr(owner, f"a{method}", None)):
        return await twin(*args)
    import asyncio

    return await asyncio.to_thread(getattr(owner, method), *args)


def set_normal_uri(asset: object, uri: str) -> None:
    """To normalize a URI, Airflow would import every provider's handler, and so boto3, in every task."""
    object.__setattr__(asset, "uri", uri)


def redact(text: str) -> str:
    """The text with the secrets that Airflow knows masked."""
    with _needed_to("mask secrets"):
        from airflow.sdk.log import redact  # type: ignore[attr-defined]
    return str(redact(text))


def xcom() -> Any:
    """The configured XCom backend, for a trigger, which has no task instance to push with."""
    with _needed_to("keep a deferred wait's progress"):
        from airflow.sdk.execution_time.xcom import XCom
    return XCom


def delete_xcom(task: Any, key: str) -> None:
    with suppress(AirflowChanged):  # Then no trigger can have written it.
        with _needed_to("delete an XCom"):
            from airflow.sdk.bases.xcom import BaseXCom
            from airflow.sdk.execution_time import comms, task_runner

        where = {name: getattr(task, name) for name in ("dag_id", "run_id", "task_id", "map_index")}
        if xcom() is BaseXCom:  # Its `delete` first fetches the value, which only other backends need.
            task_runner.SUPERVISOR_COMMS.send(comms.DeleteXCom(key=key, **where))
        else:
            xcom().delete(key, **where)


def _supervisor_call(name: str, purpose: str) -> Any:
    """A static method of a task's `ti`. Triggers have no `ti`, but reach Airflow in the same way."""
    with _needed_to(purpose):
        from airflow.sdk.execution_time.task_runner import RuntimeTaskInstance

        return getattr(RuntimeTaskInstance, name)


def count_runs(dag_id: str, **filters: Any) -> int:
    """`ti.get_dr_count`, in a task or a trigger. It blocks."""
    return int(_supervisor_call("get_dr_count", "count a DAG's runs")(dag_id, **filters))


def count_tasks(dag_id: str, **filters: Any) -> int:
    """`ti.get_ti_count`, in a task or a trigger. It blocks."""
    return int(_supervisor_call("get_ti_count", "count a run's tasks")(dag_id, **filters))


def task_states(dag_id: str, **filters: Any) -> dict[str, Any]:
    """`ti.get_task_states`, in a task or a trigger. It blocks."""
    return dict(_supervisor_call("get_task_states", "ask how a task has ended")(dag_id, **filters))


def parsed_at(task: Any) -> float | None:
    """When a task instance's version of its DAG was first parsed: a version 7 UUID starts with its time."""
    version = getattr(task, "dag_version_id", None)
    return (version.int >> 80) / 1000 if version and version.version == 7 else None


def instance_key(task_id: str, map_index: int) -> str:
    """As `ti.get_task_states` names an instance."""
    return task_id if map_index < 0 else f"{task_id}_{map_index}"


def task_durations(dag_id: str, run_id: str) -> dict[str, float]:
    """By `instance_key`, for those that ran and have ended. Empty if Airflow does not tell.

    So a duration can prove that a task ran, but its absence proves nothing.
    """
    try:
        ended = _supervisor_call("get_task_breadcrumbs", "tell whether a task ran")(dag_id, run_id)
    except AirflowChanged as error:
        log.warning("%s", error)
        return {}
    timed = (each for each in ended if each.get("duration"))
    return {instance_key(each["task_id"], each["map_index"]): each["duration"] for each in timed}


def is_mapped_over(task: Any, source_id: str) -> bool:
    """Whether a mapped task, or its mapped group, has one instance for each item that a task returned."""
    with _needed_to("tell which file a mapped task had"):
        from airflow.sdk.definitions.xcom_arg import PlainXComArg

        group = task.get_closest_mapped_task_group()
        expansion = (group._expand_input if group else task._get_specified_expand_input()).value
    arguments = list(expansion.values()) if isinstance(expansion, dict) else []
    if len(arguments) != 1 or not isinstance(source := arguments[0], PlainXComArg):
        return False
    return source.operator.task_id == source_id and source.key == "return_value"


def may_come_from_expand_kwargs(task: Any, keyword: str) -> bool:
    """Whether `expand_kwargs(output)` supplies this keyword of a task, as its DAG defines the task."""
    from airflow.sdk import BaseOperator, XComArg

    if isinstance(task, BaseOperator):
        return False
    with _needed_to("tell a template from another task's output"):
        return isinstance(task.expand_input.value, XComArg) and keyword not in task.partial_kwargs


def as_yaml(data: object) -> str:
    with _needed_to("write YAML"):
        from airflow.utils import yaml
    return str(yaml.dump(data, sort_keys=False))


def quietly(command: Callable[[Any], None]) -> Callable[[Any], object]:
    """A command that shows Airflow's logs and warnings only with --verbose."""
    try:
        from airflow.utils.cli import suppress_logs_and_warning
    except ImportError:
        return command
    return suppress_logs_and_warning(command)
