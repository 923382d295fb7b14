"""An Airflow on PostgreSQL under a URL prefix, with a feed for each cause of a file that starts nothing."""

import socket
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dev.harness import postgres
from dev.harness.airflow import Airflow
from dev.harness.ports import free_port
from dev.harness.proxy import Proxy

PREFIX = "/team/airflow"
WRONG_PASSWORD = "dummy-wrong-password"
HANGING = ("supplier_hanging", "transfers.hanging")
LONG = "quarterly_reconciliation_of_the_northern_subsidiaries"
HOSTILE = 'orders_<img src=x onerror="window.hacked=1">'

# Airflow's simple auth manager has no rights on single DAGs or assets.
_AUTH_MANAGER = """
from airflow.api_fastapi.auth.managers.simple.simple_auth_manager import SimpleAuthManager

class Narrow(SimpleAuthManager):
    '''The user "partner" sees one asset, and no DAG but load_invoices.'''

    def is_authorized_asset(self, *, method, user, details=None):
        if user.get_name() == "partner" and details and details.id != open({allowed!r}).read():
            return False
        return super().is_authorized_asset(method=method, user=user, details=details)

    def is_authorized_dag(self, *, user, details=None, **more):
        if user.get_name() == "partner" and details and details.id not in (None, "load_invoices"):
            return False
        return super().is_authorized_dag(user=user, details=details, **more)
"""

_DAGS = """
from airflow.sdk import DAG, task
from airflow_file_events import ArrivedFilesOperator, FileArrivalSensor, file_asset

for asset in [
    file_asset("orders", path="{root}/orders", include="orders_*.csv", exclude="*_test.csv", stable_for=4),
    file_asset("invoices", path="{root}/invoices", include="*.xml", done_file="{{name}}.done", stable_for=0),
    file_asset("stock", path={sftp!r}, conn_id="warehouse", include="*.csv", stable_for=0),
    file_asset("statements", path="sftp:///outbound", conn_id="bank", include="camt053_*.xml"),
    file_asset("supplier_refusing", path={sftp!r}, conn_id="refusing", include="*.edi"),
    file_asset("supplier_hanging", path={sftp!r}, conn_id="hanging", include="*.edi"),
]:
    with DAG(f"load_{{asset.name}}", schedule=[asset]):
        ArrivedFilesOperator(task_id="files", asset=asset)

sets = file_asset(
    {long!r}, path="{root}/sets", include="*/*.csv", group_by="folder", min_files=2, stable_for=0
)

with DAG("load_{long}", schedule=[sets]):

    @task.on_files(asset=sets)
    def refuse(files):
        raise ValueError("Bad header")

    refuse()

with DAG("daily_sales", schedule=None):
    FileArrivalSensor(
        task_id="wait", path="{root}/sales", include="sales_*.csv",
        window_start={opens!r}, window_end={closes!r}
    )
    FileArrivalSensor(task_id="hurry", path="{root}/sales", include="SALES_*.xml", timeout=1, mode="poke")
    FileArrivalSensor(task_id="rates", path="{root}/rates", stable_for=0)

with DAG("transfers", schedule=None):
    for store in ("refusing", "hanging"):
        FileArrivalSensor(task_id=store, path={sftp!r}, conn_id=store, include="Stock_*.csv")
"""


@contextmanager
def prefixed_airflow(home: Path):
    port = free_port()
    url = f"http://127.0.0.1:{port}{PREFIX}"
    config = {
        "api.base_url": url,
        "core.execution_api_server_url": f"{url}/execution/",
        "core.auth_manager": "narrow.Narrow",
        "workers.execution_api_timeout": 60,  # A browser beside Airflow can keep a small machine busy.
    }
    users = {"admin": "admin", "viewer": "viewer", "partner": "op"}
    with postgres.running(home) as database:
        airflow = Airflow(home, database_url=database.url, port=port, config=config, users=users)
        airflow.url = url
        (home / "config" / "narrow.py").write_text(_AUTH_MANAGER.format(allowed=str(home / "allowed")))
        with airflow:
            yield airflow


class Scene:
    def __init__(self, airflow, root: Path, sftp_server) -> None:
        self.airflow, self.root, self.sftp = airflow, root, sftp_server.new_folder()
        for name, text in {
            "orders/orders_0412.csv": "1",
            f"orders/{HOSTILE}.csv": "1",
            f"orders/{HOSTILE}\x1b[31m.txt": "1",
            "orders/Orders_0413.csv": "1",
            "orders/orders_0414.xlsx": "1",
            "orders/orders_test.csv": "1",
            "orders/orders_0415.csv": "",
            "orders/orders_0416.csv": "1",
            "invoices/inv_2041.xml": "1",
            **{f"sets/{LONG}_{part}.csv": "1" for part in ("may/header", "may/lines", "june/header")},
            "rates/rates_eur.csv": "1",
            "sales/sales_yesterday.csv": "1",
        }.items():
            (root / name).parent.mkdir(exist_ok=True, parents=True)
            (root / name).write_text(text)
        sftp_server.put(f"{self.sftp}stock_north.csv", b"1")
        sftp_server.on_disk(f"{self.sftp}stock_north.csv").chmod(0)
        airflow.add_connection("warehouse", sftp_server.connection)
        airflow.add_connection("bank", sftp_server.connection | {"password": WRONG_PASSWORD})
        self._server = sftp_server
        self.opens = (datetime.now(UTC) + timedelta(seconds=1)).isoformat()

    @contextmanager
    def playing(self):
        """One store refuses connections. Another falls silent once it has been listed."""
        airflow, login = self.airflow, self._server.connection
        with socket.socket() as closed, Proxy(self._server.port) as proxy:
            closed.bind(("127.0.0.1", 0))
            airflow.add_connection("refusing", login | {"port": closed.getsockname()[1]})
            airflow.add_connection("hanging", login | {"port": proxy.port})
            with self._running():
                airflow.wait_until(lambda: all(map(self._has_listed, HANGING)))
                proxy.silent = True
                yield self

    def _has_listed(self, name) -> bool:
        rows = self.airflow.client().get("/file-events/api/overview").json()["rows"]
        scans = [datetime.fromisoformat(r["last_scan"]) for r in rows if r["name"] == name and r["last_scan"]]
        # A sensor's worker lists first, and its trigger must too.
        return any(name.startswith("supplier") or scan > self._deferred_at for scan in scans)

    @contextmanager
    def _running(self):
        airflow, stop = self.airflow, threading.Event()
        writer = threading.Thread(target=self._keep_growing, args=(stop,))
        writer.start()
        try:
            closes = (datetime.now(UTC) + timedelta(hours=2)).isoformat()
            airflow.add_dags(
                _DAGS.format(root=self.root, sftp=self.sftp, opens=self.opens, closes=closes, long=LONG)
            )
            self.run = airflow.trigger("daily_sales")
            transfers = airflow.trigger("transfers")
            names = ("orders", "invoices", "stock", "statements", "supplier_refusing", "supplier_hanging")
            self.ids = {name: airflow.asset(name)["id"] for name in (*names, LONG)}
            (airflow.home / "allowed").write_text(str(self.ids["orders"]))
            airflow.wait_for_task(self.run, "wait", "deferred")
            airflow.wait_for_runs("load_orders", 2)
            trigger = airflow.wait_for_task(transfers, "hanging", "deferred")["trigger"]
            self._deferred_at = datetime.fromisoformat(trigger["created_date"])
            yield
        finally:
            stop.set()
            writer.join()

    def _keep_growing(self, stop) -> None:
        while not stop.is_set():
            with (self.root / "orders/orders_0416.csv").open("a") as file:
                file.write("1,widget,3\n" * 500)
            time.sleep(0.25)
