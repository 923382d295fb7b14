"""A real Airflow: API server, scheduler, DAG processor and triggerers, each its own process on loopback.

Tests ask for the `airflow` fixture, one instance for the whole run:

    def test_waits(airflow, tmp_path):
        dag_id = airflow.add_dag(SOURCE)           # parsed and unpaused
        run = airflow.trigger(dag_id)
        airflow.wait_for_task(run, "wait", "deferred")
        (tmp_path / "a.csv").write_text("1")
        airflow.wait_for_run(run)                  # fails with the task logs unless it succeeds
        assert airflow.xcom(run, "wait")[0]["name"] == "a.csv"

After each test its DAGs are removed and killed or frozen components come back. DAGs that a module-scoped
fixture added stay until the module ends. An asset's events and state outlive its DAG, so give every test
its own asset names. Airflow does not see the test's `AIRFLOW_CONN_*` variables: use `add_connection`.

For other settings, and in benchmarks, start your own: `with Airflow(triggerers=2) as airflow:`.
The methods for runs, tasks, XComs, logs, connections and assets are in `airflow_api.py`.
"""

import ast
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import httpx
import psutil

from dev.harness import airflow_home
from dev.harness.airflow_api import TIMEOUT, AirflowApi, Json
from dev.harness.ports import free_port, is_listening
from dev.harness.processes import Service

EXAMPLES = airflow_home.ROOT / "example_dags"
USERS = {"admin": "admin", "viewer": "viewer"}
_JOB_TYPES = {"scheduler": "SchedulerJob", "dag-processor": "DagProcessorJob", "triggerer": "TriggererJob"}
_ROUTINE = r"status_code=[23]|Refreshing bundle|Searching for (Dag|files)|files for bundle"


class DagImportError(AssertionError):
    """A DAG file failed to import; the message is Airflow's traceback."""


class Airflow(AirflowApi):
    """Entering starts Airflow and waits until it works; leaving kills every process.

    Settings are Airflow's defaults, except for prompt discovery of DAG files and four workers.

    :param home: `AIRFLOW_HOME`, kept afterwards. By default a temporary folder.
    :param database_url: SQLAlchemy URL of a PostgreSQL database, which gets migrated. By default SQLite.
    :param triggerers: How many, or the extra arguments of each: `[[], ["--queues", "edge"]]`.
        Their component names are "triggerer", "triggerer-2" and so on.
    :param config: Settings, such as `{"triggerer.queues_enabled": True}`.
    :param env: More environment variables for every component.
    :param venv: Another virtual environment whose Airflow runs; this package must be installed in it.
        By default `$TEST_AIRFLOW_VENV`, or else the current one.
    :param users: Role by user name; it must include "admin". `passwords` has their passwords.
    :param port: The API server's. By default a free one; see `url`.
    """

    def __init__(
        self,
        home: Path | None = None,
        *,
        database_url: str | None = None,
        triggerers: int | Sequence[Sequence[str]] = 1,
        config: Mapping[str, object] | None = None,
        env: Mapping[str, str] | None = None,
        venv: Path | str | None = None,
        users: Mapping[str, str] = USERS,
        port: int | None = None,
    ) -> None:
        venv = venv or os.environ.get("TEST_AIRFLOW_VENV")
        self.bin_folder = Path(venv).absolute() / "bin" if venv else Path(sys.executable).parent
        self.home = Path(home or tempfile.mkdtemp(prefix="airflow-")).resolve()
        self.dags_folder = self.home / "dags"
        self.port = port or free_port()
        self._temporary = home is None
        self._database_url = database_url
        self._dag_ids_by_file: dict[str, list[str]] = {}

        settings = {"database.sql_alchemy_conn": database_url} if database_url else {}
        self.env = airflow_home.prepare(self.home, self.bin_folder, self.port, users)
        self.env |= airflow_home.as_variables({**settings, **(config or {})}) | dict(env or {})
        super().__init__(f"http://127.0.0.1:{self.port}", airflow_home.passwords(self.home))

        extra_arguments = [[]] * triggerers if isinstance(triggerers, int) else triggerers
        self.components = {
            name: Service([self.bin_folder / "airflow", *arguments], self.home / f"{name}.log", self.env)
            for name, arguments in self._commands(extra_arguments).items()
        }
        if not database_url:
            # Two requests that write at once can make the API server hold SQLite's lock until its own
            # 5 s are up. The others would exit if they waited no longer than that.
            patient = {"database.sql_alchemy_conn": f"sqlite:///{self.home}/airflow.db?timeout=30"}
            for name in self.components.keys() - {"api-server", "standalone"}:
                self.components[name].env = self.env | airflow_home.as_variables(patient)

    def _commands(self, triggerers: Sequence[Sequence[str]]) -> dict[str, list[str]]:
        # Log servers cannot be bound to loopback, and the API server reads the same disk anyway.
        commands = {
            "api-server": ["api-server"],
            "scheduler": ["scheduler", "--skip-serve-logs"],
            "dag-processor": ["dag-processor"],
        }
        for number, extra in enumerate(triggerers, 1):
            name = "triggerer" if number == 1 else f"triggerer-{number}"
            commands[name] = ["triggerer", "--skip-serve-logs", *extra]
        return commands

    def __enter__(self) -> Self:
        try:
            if self._database_url:
                self.cli("db", "migrate")
            elif not (self.home / "airflow.db").exists():
                airflow_home.copy_empty_database(self.home, self.bin_folder)
            self.start(*self.components)
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        for component in self.components.values():
            component.kill()
        self.close()
        if error_type and issubclass(error_type, Exception):
            print(self.log_tails(), file=sys.stderr)
        if self._temporary:
            shutil.rmtree(self.home, ignore_errors=True)

    # Components: "api-server", "scheduler", "dag-processor", "triggerer", "triggerer-2", ...
    # `components[name]` also has `output()`, `cpu_seconds()`, `processes()` and `running`.

    def start(self, *names: str) -> None:
        """Start components, and wait until the API answers and their jobs have registered."""
        since = time.time()
        for name in names:
            self.components[name].start()
        self.wait_until(lambda: is_listening(self.port), "the API server to listen")
        for job_type in _JOB_TYPES.values():
            if count := self._expected_jobs(names).count(job_type):
                self._wait_for_jobs(job_type, count, since)
        self.api("GET", "/version")

    def kill(self, name: str) -> None:
        """SIGKILL a component with all its processes."""
        self.components[name].kill()

    def stop(self, name: str) -> None:
        """Shut a component down in good order."""
        self.components[name].stop()

    def restart(self, name: str) -> None:
        """Stop a component in good order, if it runs, and start it. For a crash, `kill` it first."""
        self.stop(name)
        self.start(name)

    def freeze(self, name: str) -> None:
        """SIGSTOP a component with all its processes."""
        self.components[name].freeze()

    def thaw(self, name: str) -> None:
        self.components[name].thaw()

    def revive(self) -> None:
        """Thaw what is frozen and start what is dead."""
        for component in self.components.values():
            if component.frozen:
                component.thaw()
        if dead := [name for name, component in self.components.items() if not component.running]:
            self.start(*dead)

    def cli(self, *arguments: str | Path, check: bool = True) -> subprocess.CompletedProcess[str]:
        """Run `airflow ARGUMENTS` against this installation. With `check`, a failure raises."""
        return airflow_home.run([self.bin_folder / "airflow", *arguments], self.env, check)

    def listening_addresses(self) -> set[tuple[str, int]]:
        """Host and port of every TCP socket that Airflow's processes listen on."""
        addresses = set()
        for component in self.components.values():
            for process in component.processes():
                with suppress(psutil.NoSuchProcess):
                    sockets = process.net_connections("tcp")
                    addresses |= {tuple(each.laddr) for each in sockets if each.status == psutil.CONN_LISTEN}
        return addresses

    def log_tails(self) -> str:
        return "\n".join(f"===== {each.log}\n{each.tail(skip=_ROUTINE)}" for each in self.components.values())

    def wait_until(
        self, condition: Callable[[], Any], what: str | None = None, timeout: float = TIMEOUT
    ) -> Any:
        """Poll, and return the first true result. Fails at once if a component has died by itself."""

        def checked() -> Any:
            for name, component in self.components.items():
                if component.crashed:
                    raise RuntimeError(f"Airflow's {name} has exited:\n{component.tail(60)}")
            return condition()

        return super().wait_until(checked, what or "a condition in Airflow", timeout)

    def _expected_jobs(self, names: Sequence[str]) -> list[str | None]:
        return [_JOB_TYPES.get(name.rstrip("-0123456789")) for name in names]

    def _wait_for_jobs(self, job_type: str, count: int, since: float) -> None:
        def registered() -> bool:
            jobs = self.collection("/jobs", "jobs", job_type=job_type, job_state="running")
            return sum(_seconds(job["start_date"]) >= since for job in jobs) >= count

        self.wait_until(registered, f"a {job_type} to start")

    # DAGs

    def add_dag(self, source: str, *, name: str | None = None, paused: bool = False) -> str:
        """`add_dags` for a file with one DAG; returns its id."""
        (dag_id,) = self.add_dags(source, name=name, paused=paused)
        return dag_id

    def add_dags(self, source: str, *, name: str | None = None, paused: bool = False) -> list[str]:
        """Write a DAG file (`source` is dedented), wait until it is parsed, and unpause its DAGs.

        Returns their ids, sorted, or raises `DagImportError`. To edit a file, pass the same `name` again.
        """
        file = f"{name or 'dag_' + uuid.uuid4().hex[:8]}.py"
        known = self._dag_ids_by_file.setdefault(file, [])
        draft = self.home / f"{file}.draft"
        draft.write_text(textwrap.dedent(source), "utf-8")
        draft.replace(self.dags_folder / file)
        if known:
            # A parse of the old text may be under way, and would pass for a parse of the new.
            with suppress(DagImportError):
                self.reparse(known[0])
            dags = self.reparse(known[0])
        else:
            dags = self._wait_for_parse(file, (self.dags_folder / file).stat().st_mtime)
        dag_ids = self._dag_ids_by_file[file] = sorted(dag["dag_id"] for dag in dags)
        if changed := [dag["dag_id"] for dag in dags if dag["is_paused"] != paused]:
            self._set_paused(changed, paused, reparse=True)
        return dag_ids

    def add_example(
        self, name: str, env: Mapping[str, object] | None = None, *, paused: bool = False
    ) -> list[str]:
        """`add_dags` for `example_dags/<name>.py`. The file and its tasks see the variables in `env`."""
        name = name.removesuffix(".py")
        source = (EXAMPLES / f"{name}.py").read_text("utf-8")
        return self.add_dags(_with_variables(source, env) if env else source, name=name, paused=paused)

    def pause(self, dag_id: str, *, reparse: bool = True) -> None:
        """Pause a DAG. Its watchers stop only at its next parse, which this waits for unless told not to."""
        self._set_paused([dag_id], True, reparse)

    def unpause(self, dag_id: str, *, reparse: bool = True) -> None:
        """Unpause a DAG. Its watchers start only at its next parse, as with `pause`."""
        self._set_paused([dag_id], False, reparse)

    def reparse(self, dag_id: str) -> list[Json]:
        """Have the DAG's file parsed now, and return the DAGs in it."""
        dag = self.api("GET", f"/dags/{dag_id}")
        since = time.time()
        try:
            self.api("PUT", f"/parseDagFile/{dag['file_token']}")
        except httpx.HTTPStatusError as error:
            if error.response.status_code != httpx.codes.CONFLICT:  # Requested already.
                raise
        return self._wait_for_parse(dag["relative_fileloc"], since)

    def dag_files(self) -> set[str]:
        """The names of the files that `add_dags` wrote and that are still there."""
        return set(self._dag_ids_by_file)

    def remove_dag(self, dag_id: str) -> None:
        """Remove the DAG's file, with every DAG in it and their runs."""
        self.remove_dag_file(self.api("GET", f"/dags/{dag_id}")["relative_fileloc"])

    def remove_dag_file(self, file: str) -> None:
        path = self.dags_folder / file
        dag_ids = [dag_id for dag_id in self._dag_ids_by_file.pop(file) if self.find(f"/dags/{dag_id}")]
        # Airflow keeps a deleted DAG's watchers running; only a parse of the paused DAG ends them.
        with suppress(DagImportError):
            self._set_paused(dag_ids, True, reparse=path.exists())
        path.unlink(missing_ok=True)
        for dag_id in dag_ids:
            self._delete_dag(dag_id)

    def _delete_dag(self, dag_id: str) -> None:
        def deleted() -> bool:
            for run in self.runs(dag_id):
                if run["state"] in ("queued", "running"):
                    self.set_run_state(run, "failed")
            # The DAG processor crashes if a DAG is deleted just as it marks it stale, so let it go first.
            if (dag := self.find(f"/dags/{dag_id}")) and not dag["is_stale"]:
                return False
            response = self.client().delete(f"/api/v2/dags/{dag_id}")
            return response.is_success or response.status_code == httpx.codes.NOT_FOUND

        self.wait_until(deleted, f"{dag_id} to be deleted")

    def _set_paused(self, dag_ids: list[str], paused: bool, reparse: bool) -> None:
        for dag_id in dag_ids:
            self.api("PATCH", f"/dags/{dag_id}", {"is_paused": paused}, update_mask="is_paused")
        if reparse and any(self.api("GET", f"/dags/{each}/details")["asset_expression"] for each in dag_ids):
            self.reparse(dag_ids[0])

    def _wait_for_parse(self, file: str, since: float) -> list[Json]:
        def parsed() -> list[Json]:
            for error in self.collection("/importErrors", "import_errors"):
                if Path(error["filename"]).name == file and _seconds(error["timestamp"]) >= since:
                    raise DagImportError(f"{file} failed to import:\n{error['stack_trace']}")
            dags = [dag for dag in self.collection("/dags", "dags") if dag["relative_fileloc"] == file]
            return [dag for dag in dags if _seconds(dag["last_parsed_time"]) >= since]

        return self.wait_until(parsed, f"a DAG to be found in {file}")


def _seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0.0


def _with_variables(source: str, variables: Mapping[str, object]) -> str:
    """Make a DAG file set variables first. Each parse and each task is a process of its own."""
    values = {name: str(value) for name, value in variables.items()}
    header_end = 0
    for node in ast.parse(source).body:
        if not (
            isinstance(node, ast.Expr) or (isinstance(node, ast.ImportFrom) and node.module == "__future__")
        ):
            break
        header_end = node.end_lineno or 0
    lines = source.split("\n")
    lines.insert(header_end, f"import os; os.environ.update({values!r})")
    return "\n".join(lines)
