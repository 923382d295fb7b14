"""What became of each delivered file in each DAG. The page, the commands and the counts all ask here.

It follows from events, receipts, runs and dismissals, so it costs tasks nothing and cannot fall out of step.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import msgspec
from sqlalchemy import Text, cast, select
from sqlalchemy.orm import Session

from airflow_file_events.compat.database import DagRun, association_table
from airflow_file_events.model.records import FileRecord, is_record
from airflow_file_events.monitoring import events
from airflow_file_events.monitoring.events import Entry
from airflow_file_events.monitoring.names import ExactNames
from airflow_file_events.monitoring.runs import RUN, Result, Runs
from airflow_file_events.monitoring.stored import as_dict, asset_state
from airflow_file_events.monitoring.watchers import Watcher
from airflow_file_events.watch.receipts import Choice, choice_key, of_ledger, page_key, receipt_key

DISMISSED_KEY = "dismissed"
_WITHHELD = "It had changed since its event. Its next version goes to this DAG once it is ready."
_LEFT_OUT = {
    "withheld": Result("withheld", _WITHHELD),
    "group_withheld": Result("withheld", "A file had left its group, which comes again once it is whole."),
    "duplicate": Result("duplicate", "This DAG had already had this version."),
}


class Dismissed(msgspec.Struct):
    """Failures that a person has seen to. One that comes after its dismissal counts again."""

    before: float = 0.0
    files: dict[str, float] = {}

    @classmethod
    def read(cls, stored: Any) -> Dismissed:
        with suppress(msgspec.ValidationError):
            return msgspec.convert(stored, cls)
        return cls()


@dataclass(slots=True)
class Outcome:
    """One file in one DAG."""

    entry: Entry
    dag_id: str
    result: Result
    run_id: str | None = None
    state: str | None = None
    has_receipt: bool = False
    is_final: bool = False
    """The DAG will not collect the file again by itself."""
    is_rerun: bool = False
    is_dismissed: bool = False

    @property
    def key(self) -> str:
        return f"{self.dag_id}/{self.entry.file['id']}"

    @property
    def file(self) -> FileRecord:
        """Where it is now."""
        return self.result.now or self.entry.file

    @property
    def needs_attention(self) -> bool:
        return self.result.failed_at is not None and not self.is_dismissed


class Takers:
    """A receipt says which run took an event's files. Until there is one, the event's own run is meant to."""

    def __init__(self, session: Session, watchers: Mapping[int, Watcher], page: Sequence[Entry]) -> None:
        self._watchers, assets = watchers, {entry.asset_id for entry in page}
        self._own: dict[int, list[Any]] = defaultdict(list)
        link = association_table.c
        for run in session.execute(
            select(link.event_id, *RUN)
            .join_from(association_table, DagRun, DagRun.id == link.dag_run_id)
            .where(link.event_id.in_({entry.event_id for entry in page}))
        ):
            self._own[run.event_id].append(run)
        self.state = asset_state(session, assets, ["skipped", "progress", DISMISSED_KEY])
        firsts = {entry.event_id: entry for entry in page}.values()
        pairs = [(entry, dag_id) for entry in firsts for dag_id in self._dag_ids(entry)]
        self.state |= asset_state(session, assets, {key for pair in pairs for key in self._keys(*pair)})
        receipts = [(*pair, receipt[0]) for pair in pairs if (receipt := self._receipt(*pair)) and receipt[0]]
        choices = {choice_key(entry.delivery.ledger, dag_id, run_id) for entry, dag_id, run_id in receipts}
        self.state |= asset_state(session, assets, choices)
        takers = select(*RUN).where(
            DagRun.dag_id.in_({each[1] for each in receipts}),
            DagRun.run_id.in_({each[2] for each in receipts}),
        )
        found = [*session.execute(takers), *(run for runs in self._own.values() for run in runs)]
        self.runs = {(run.dag_id, run.run_id): run for run in found}

    def of(self, entry: Entry) -> list[Outcome]:
        """Those with a run are "handed_over" here, unless the run left the file out."""
        skip, found = self._of_ledger(entry, "skipped"), []
        for dag_id in self._dag_ids(entry):
            if entry.delivery.offer and entry.delivery.offer.dag != dag_id:
                continue
            if (receipt := self._receipt(entry, dag_id)) and receipt[0]:
                found.append(self._by_receipt(entry, dag_id, receipt[0]))
                continue
            # A run that had yet to collect the event when it was skipped gets no file.
            emptied = self.is_skipped(entry) and not receipt and self._collects(entry, dag_id)
            found += [
                Outcome(entry, dag_id, Result("handed_over"), run.run_id, str(run.state), bool(receipt))
                for run in self._own[entry.event_id]
                if run.dag_id == dag_id
                and not (emptied and (run.end_date is None or run.end_date.timestamp() > skip["at"]))
            ]
        # A later DAG is owed only the untaken.
        offer, served = entry.delivery.offer, {each.dag_id for each in found}
        return found + [
            Outcome(entry, dag.dag_id, Result("skipped" if self.is_skipped(entry) else "waiting"))
            for dag in self._watchers[entry.asset_id].dags
            if dag.dag_id not in served
            and (not offer or offer.dag == dag.dag_id)
            and (not served or dag.since <= entry.at.timestamp())
        ]

    def is_skipped(self, entry: Entry) -> bool:
        return bool(entry.delivery.sequence <= self._of_ledger(entry, "skipped").get("through", 0))

    def is_awaited(self, entry: Entry) -> bool:
        """Whether a skip would keep the file from some DAG."""
        return not self.is_skipped(entry) and any(
            each.state in (None, "queued", "running")
            or (each.state == "failed" and self._collects(entry, each.dag_id))
            for each in self.of(entry)
            if not each.has_receipt
        )

    def _by_receipt(self, entry: Entry, dag_id: str, run_id: str) -> Outcome:
        run, result = self.runs.get((dag_id, run_id)), Result("handed_over")
        choice = read_choice(
            self.state.get((entry.asset_id, choice_key(entry.delivery.ledger, dag_id, run_id)))
        )
        for why, number, positions in choice.passed_over:
            if number == entry.delivery.sequence and any(a <= entry.position <= b for a, b in positions):
                result = _LEFT_OUT.get(why, result)
        return Outcome(
            entry, dag_id, result, run_id, str(run.state) if run else "deleted", True, choice.final
        )

    def _of_ledger(self, entry: Entry, key: str) -> dict[str, Any]:
        return of_ledger(self.state.get((entry.asset_id, key)), entry.delivery.ledger)

    def _collects(self, entry: Entry, dag_id: str) -> bool:
        return dag_id in self._of_ledger(entry, "progress").get("dags", ())

    def _dag_ids(self, entry: Entry) -> list[str]:
        scheduled = (dag.dag_id for dag in self._watchers[entry.asset_id].dags)
        earlier = self._of_ledger(entry, "progress").get("dags", ())
        return sorted({*scheduled, *earlier, *(run.dag_id for run in self._own[entry.event_id])})

    @staticmethod
    def _keys(entry: Entry, dag_id: str) -> tuple[str, str]:
        event = entry.delivery.ledger, dag_id, entry.delivery.sequence
        return receipt_key(*event), page_key(*event)

    def _receipt(self, entry: Entry, dag_id: str) -> Any:
        """A list that starts with the run's id."""
        own, page = (as_dict(self.state.get((entry.asset_id, key))) for key in self._keys(entry, dag_id))
        return [own["run"]] if "run" in own else as_dict(page.get("taken")).get(str(entry.delivery.sequence))


def read_choice(stored: Any) -> Choice:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(stored, Choice)
    return Choice([])


def outcomes(session: Session, watchers: Mapping[int, Watcher], page: Sequence[Entry]) -> list[list[Outcome]]:
    """For each entry. The number of queries does not depend on how many there are."""
    takers = Takers(session, watchers, page)
    found, runs = [takers.of(entry) for entry in page], Runs(session, takers.runs.values())
    every = [each for own in found for each in own]
    for each in every:
        if each.result.outcome == "handed_over" and (
            run := takers.runs.get((each.dag_id, each.run_id or ""))
        ):
            each.result = runs.result(run, each.entry.file)
    if failed := [each for each in every if each.result.failed_at]:
        _follow_reruns(session, failed)
    _note_successors(session, [e for e in every if e.result.failed_at or e.result.outcome == "withheld"])
    dismissals = {a: Dismissed.read(takers.state.get((a, DISMISSED_KEY))) for a in watchers} if failed else {}
    for each in failed:
        dismissed = dismissals[each.entry.asset_id]
        at = each.result.failed_at
        each.is_dismissed = at is not None and at <= max(dismissed.before, dismissed.files.get(each.key, 0))
    return found


def _follow_reruns(session: Session, failed: list[Outcome]) -> None:
    """A later run whose conf names a failed file has the last word on it."""
    query = select(*RUN, DagRun.conf, DagRun.run_after).where(
        DagRun.dag_id.in_({each.dag_id for each in failed}),
        DagRun.run_type != "asset_triggered",
        DagRun.run_after >= min(each.entry.at for each in failed),
        cast(DagRun.conf, Text).contains('"files"'),
    )
    naming: dict[tuple[str, str], list[Any]] = defaultdict(list)
    for run in (reruns := session.execute(query).all()):
        for name in _named(as_dict(run.conf).get("files")):
            naming[run.dag_id, name].append(run)
    runs = Runs(session, reruns) if reruns else None
    for each in failed if runs else ():
        after = each.entry.at
        while runs and each.result.failed_at:
            file = each.file
            names = [file["uri"], file["path"], *([] if "filed_in" in file else [file["relative_path"]])]
            later = [run for name in names for run in naming[each.dag_id, name] if run.run_after > after]
            if not later:
                break
            run = min(later, key=lambda run: run.run_after)
            result, after = runs.result(run, file), run.run_after
            each.result, each.is_final = replace(result, now=result.now or file), True
            each.run_id, each.state, each.is_rerun = run.run_id, str(run.state), True


def _named(value: Any) -> Iterator[str]:
    for each in value if isinstance(value, list) else [value]:
        if isinstance(name := each["uri"] if is_record(each) else each, str):
            yield name


def _note_successors(session: Session, undone: list[Outcome]) -> None:
    """A later delivery of the same name takes the place of one that failed or was withheld."""
    by_asset: dict[int, dict[str, list[Outcome]]] = defaultdict(lambda: defaultdict(list))
    for each in undone:
        by_asset[each.entry.asset_id][each.entry.file["relative_path"]].append(each)
    for asset_id, by_name in by_asset.items():
        names, since = ExactNames(by_name), min(each.entry.at for own in by_name.values() for each in own)
        with closing(events.entries(session, [asset_id], events.Filter(names, since))) as found:
            for later in (entry for entry in found if entry.file["event"] != "deleted"):
                offer, name = later.delivery.offer, later.file["relative_path"]
                for each in by_name[name]:
                    is_later = (
                        later.delivery.sequence != each.entry.delivery.sequence and later.at > each.entry.at
                    )
                    if is_later and (not offer or offer.dag == each.dag_id):
                        is_same = later.file["version"] == each.entry.file["version"]
                        if each.result.outcome == "quarantined" and not is_same:
                            continue  # Tuesday's daily.csv does not load Monday's.
                        outcome = "replayed" if is_same and later.delivery.replay else "superseded"
                        each.result = replace(each.result, outcome=outcome, failed_at=None)
                if not offer and all(each.result.outcome != "quarantined" for each in by_name[name]):
                    names.remove(name)
                if not names.names:
                    break
