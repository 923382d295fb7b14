"""`airflow file-events check`."""

from __future__ import annotations

import asyncio
from argparse import Namespace
from collections import Counter
from operator import attrgetter

from airflow_file_events.cli import flags
from airflow_file_events.cli.dry_run import DryRun, dry_run
from airflow_file_events.cli.output import Progress, is_data, plural, say, show
from airflow_file_events.engine.tracked import UNSETTLED, UNVERIFIED
from airflow_file_events.model import values
from airflow_file_events.model.errors import StoreError
from airflow_file_events.model.reasons import Why
from airflow_file_events.selection import criteria, delivery_rule

_TABLE_LIMIT = 1000
_HELD = (
    Why.NO_MARKER,
    Why.OLD_MARKER,
    Why.STALE_MARKER,
    Why.FOLDER_INCOMPLETE,
    Why.UNFINISHED,
    Why.UNCOMMITTED,
    Why.CUT_SHORT,
    Why.INCOMPLETE,
    Why.GROUPED,
    *UNVERIFIED,
)
_FIRES = {Why.READY: "yes", **dict.fromkeys((*UNSETTLED, *_HELD), "not yet")}
_ORDER = {why: position for position, why in enumerate(Why)}


def check(args: Namespace) -> int:
    chosen = criteria.Criteria.parse(
        flags.keywords(args, criteria.DEFAULTS | delivery_rule.DEFAULTS), deliveries=True
    )
    chosen.delivery.refuse_without_groups("min_files", "require_each", "quiet_for")
    default_limit = 0 if is_data(args.output) else _TABLE_LIMIT
    limit = default_limit if args.limit is None else values.count("limit", args.limit)
    location = chosen.location
    try:
        with Progress() as progress:
            run = asyncio.run(dry_run(chosen, flags.window(args), limit, progress.show))
    except StoreError as error:
        raise StoreError(f"Cannot list {location.show(location.path)}: {error}") from error
    verdicts = sorted(run.verdicts(), key=attrgetter("name"))
    verdicts.sort(key=lambda reason: _ORDER[reason.why])
    files = [
        {
            "name": (entry := reason.to_json())["name"],
            "fires": reason.why is Why.READY,
            **{key: entry[key] for key in ("why", "text", "size")},
        }
        for reason in (verdicts if is_data(args.output) else ())
    ]
    rows = ((reason.name, _FIRES.get(reason.why, "no"), reason.explanation) for reason in verdicts)
    show(args.output, files, ("file", "fires", "why"), rows)
    whys = Counter(reason.why for reason in verdicts)
    _sum_up(run, whys[Why.READY], len(verdicts) - whys[Why.INCOMPLETE])
    if run.queue_problem:
        raise StoreError(run.queue_problem)
    if chosen.notification_queue:
        say(f"The queue {chosen.notification_queue} can be reached.")
    return 0


def _sum_up(run: DryRun, ready: int, explained: int) -> None:
    selection, conn_id = run.tracker.selection, run.folder.store.conn_id
    text = f"{ready:,} of {plural(explained, 'file')} would fire" if explained else "There is no file"
    text += f" for {selection}" + (f", through the connection {conn_id!r}." if conn_id else ".")
    say(text + (f" Not shown: {plural(run.markers, 'marker')}." if run.markers else ""))
    if groups := run.groups:
        say(f"Groups: {len(groups.whole):,} whole, {len(groups.open) - len(groups.whole):,} incomplete.")
    if run.unexplained:
        say(f"Not examined: {plural(run.unexplained, 'older file')}. For all of them, add --limit 0.")
