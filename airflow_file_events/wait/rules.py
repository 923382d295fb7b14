"""Decides when a sensor's wait is over, and with which files."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from typing import Any

from airflow_file_events.engine.delivery_tracker import make_tracker
from airflow_file_events.engine.mount_guard import Listing
from airflow_file_events.engine.tracked import Moment, Tracked, copies
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.names import printable, quoted
from airflow_file_events.model.ordering import Position
from airflow_file_events.model.reasons import Reasons, Why, human_size, show_time
from airflow_file_events.model.records import MAP_LIMIT, MOST_FILES, FileRecord
from airflow_file_events.selection import patterns
from airflow_file_events.selection.selection import Selection
from airflow_file_events.wait.memory import WaitMemory
from airflow_file_events.wait.plan import Ending, Outcome, WaitPlan

_NAMES_KEPT = 2 * MOST_FILES
# However few files are wanted, enough to count those that max_files leaves in an ordinary folder.
_LEAST_NEEDED = 128
# Nobody should move these away after a failure: they are on their way, or are not this wait's.
_NOT_PARTS = (Why.GROWING, Why.SETTLING, Why.WRITER_OPEN, Why.UNFINISHED, Why.TOO_LATE)


class Wait:
    def __init__(self, plan: WaitPlan, selection: Selection, memory: WaitMemory, capacity: int = 0) -> None:
        """Of a huge first listing, only the first `capacity` matches are tracked."""
        self.plan, self.selection, self.memory = plan, selection, memory
        self.tracker = make_tracker(selection, memory, plan.window, earlier=memory.clocks)
        takes_no_more = (plan.max_files or math.inf) <= max(1, plan.min_files)
        self.tracker.trusts_renames = takes_no_more or selection.names_one_file
        self._needed = min(plan.map_limit, max(plan.max_files or plan.map_limit, _LEAST_NEEDED))
        self.capacity = capacity or 2 * self._needed
        self._order = selection.ordering()
        self._cutoff: Position | None = None
        self._newest_listed, self._quiet_at = -math.inf, math.inf
        self._patterns_of = lru_cache(_NAMES_KEPT)(
            lambda path: selection.matcher.patterns_matching(path[len(selection.folder) :])
        )

    def saw(self, files: Sequence[FileInfo], now: Moment, absent_at: float | None) -> None:
        if self.tracker.has_listed:
            self.tracker.saw(files, now, absent_at)
            return
        if self.plan.quiet_for:
            for file in files:
                if self._newest_listed < file.touched_at <= now.wall and self.selection.matches(file.path):
                    self._newest_listed = file.touched_at
        if (cutoff := self._cutoff) is not None:
            order, opens = self._order, self.plan.window.start
            taken, may_speak = self.memory.taken, self.selection.may_any_speak(files)
            files = [
                file
                for file in files
                if order(file, _earliest_arrival(file)) <= cutoff
                or file.modified_at < opens
                or (taken and self.memory.screen(file))
                or (may_speak and self.selection.speaks_for_others(file.path))
            ]
        self.tracker.saw(files, now, self.memory.checked_at)
        if len(self.tracker.files) > 2 * self.capacity:
            self._cut_back()
        if self.plan.criteria.delivery.require_each:  # Page by page, where `decide` would match all at once.
            for path in self.tracker.files.keys() & {file.path for file in files}:
                self._patterns_of(path)

    def first_listing_ended(self, listing: Listing, now: Moment) -> None:
        if self._cutoff is not None and len(self.tracker.files) > self.capacity:
            self._cut_back()  # Each that stays costs an inspection.
        self.tracker.listed(listing, now)
        self.memory.first_listing_ended(listing)

    def is_cramped(self) -> bool:
        """Matches were left untracked, and those that were kept have not sufficed."""
        if self._cutoff is None:
            return False
        hopeful = [*self.tracker.ready.values(), *self.tracker.unsettled()]
        if self.plan.criteria.order_by == "arrival" and self.plan.max_files:
            ahead = sum(self.tracker.order(candidate) <= self._cutoff for candidate in hopeful)
            if ahead < self.plan.max_files <= self.plan.map_limit:
                return True
        return len(hopeful) <= self._needed or bool(self._unmatched_patterns(hopeful))

    def next_edge(self, listed_at: float) -> float:
        """When the folder must next be listed, to know what was there at that moment."""
        edges = (self.plan.window.start, self.plan.window.end, self.plan.deadline)
        return min((edge for edge in edges if edge > listed_at), default=math.inf)

    def next_decision(self, listed_at: float) -> float:
        return min(self.next_edge(listed_at), self._quiet_at)

    def snapshot(
        self, now: Moment, listed_at: float | None, *, with_clocks: bool = True
    ) -> Callable[[], dict[str, Any]]:
        checked_at = listed_at if self._cutoff is None else None
        return self.memory.snapshot(self.tracker, now, checked_at, with_clocks=with_clocks)

    def may_lack_parts(self, now: Moment, listed_at: float) -> bool:
        """Whether the first ready file settled, or `quiet_for` ran out, after the last listing."""
        ready, plan, stable_for = self.tracker.ready.values(), self.plan, self.selection.stable_for
        if plan.quiet_for and ready and listed_at < plan.deadline:
            quiet_at = self._quiet_time([*ready, *self.tracker.unsettled()])
            if listed_at < quiet_at <= now.wall:
                return True
        if not stable_for or self.memory.met_at or listed_at >= plan.deadline:
            return False
        if not max(1, plan.min_files) <= len(ready) < (plan.max_files or math.inf):
            return False
        return min(each.quiet_since for each in ready) + stable_for > listed_at - now.wall + now.steady

    def decide(self, now: Moment, listed_at: float, reasons: Callable[[], Reasons]) -> Outcome | None:
        """Call when the tracker has nothing left to do. `listed_at` is when the last listing began."""
        plan, ready = self.plan, list(self.tracker.ready.values())
        self._quiet_at = math.inf
        if len(ready) > plan.map_limit and (plan.max_files or math.inf) > plan.map_limit:
            return Outcome(
                Ending.TOO_MANY,
                f"The files that match {self.selection} are {plan.beyond_limit}"
                " With max_files, the sensor takes the first few and leaves the rest.",
            )
        coming = list(self.tracker.unsettled())
        timed_out = listed_at >= plan.deadline
        met = self._is_met(ready, coming, now)
        if not met:
            self.memory.met_at = None
        else:
            met_at = self.memory.met_at = self.memory.met_at or now.wall
            full = plan.max_files is not None and len(ready) >= plan.max_files
            if full or timed_out or not any(candidate.seen_at <= met_at for candidate in coming):
                return self._arrived(ready, now)
        if timed_out or (listed_at >= plan.closes_at and not coming and self._quiet_at == math.inf):
            return self._give_up(ready, timed_out, reasons())
        return None

    def missing(self) -> list[str]:
        """The patterns of `require_each` for which no file has even begun to arrive."""
        if not self.plan.criteria.delivery.require_each or self._cutoff is not None:
            return []
        return self._unmatched_patterns(list(self.tracker.files.values()))

    def _cut_back(self) -> None:
        files = (each.file for each in self.tracker.files.values())
        ranked = sorted(self._order(file, _earliest_arrival(file)) for file in files)
        self._cutoff = ranked[self.capacity]
        for _, path in ranked[self.capacity :]:
            self.tracker.drop(path)

    def _is_met(self, ready: list[Tracked], coming: list[Tracked], now: Moment) -> bool:
        if len(ready) < max(1, self.plan.min_files) or self._unmatched_patterns(ready):
            return False
        if not self.plan.quiet_for:
            return True
        quiet_at = self._quiet_time(ready + coming)
        self._quiet_at = quiet_at if now.wall < quiet_at else math.inf
        return now.wall >= quiet_at

    def _quiet_time(self, matches: list[Tracked]) -> float:
        untracked = [] if self._cutoff is None else [self._newest_listed]
        return max(untracked + [each.seen_at for each in matches]) + self.plan.quiet_for

    def _first_for_each_pattern(self, candidates: list[Tracked]) -> list[Tracked | None]:
        if not self.plan.criteria.delivery.require_each:
            return []
        firsts = {at: each for each in reversed(candidates) for at in self._patterns_of(each.file.path)}
        return [firsts.get(at) for at in range(len(self.selection.matcher.include))]

    def _unmatched_patterns(self, candidates: list[Tracked]) -> list[str]:
        found = zip(self.selection.matcher.include, self._first_for_each_pattern(candidates), strict=False)
        return [printable(patterns.show(spec)) for spec, candidate in found if candidate is None]

    def _arrived(self, ready: list[Tracked], now: Moment) -> Outcome:
        left = [f"{self._name(c)} had not settled, and is left" for c in islice(self.tracker.unsettled(), 10)]
        for why in (Why.UNFINISHED, Why.CUT_SHORT):
            left += [
                f"{self._name(c)} is not whole, and is left"
                for c in islice(self.tracker.having(why).values(), 10)
            ]
        outcome = Outcome(Ending.ARRIVED)

        def choose(ordered: list[Tracked]) -> list[Tracked]:
            chosen, rest = self._split(ordered)
            outcome.message = "\n  ".join([*self._lines(chosen, rest, now), *left])
            return chosen

        return self._with_records(outcome, ready, choose)

    def _split(self, ordered: list[Tracked]) -> tuple[list[Tracked], list[Tracked]]:
        """The files that `max_files` takes, with one for each required pattern, and the rest."""
        required = {each.file.path for each in self._first_for_each_pattern(ordered) if each}
        others = (each.file.path for each in ordered if each.file.path not in required)
        taken = required.union(islice(others, (self.plan.max_files or len(ordered)) - len(required)))
        return [c for c in ordered if c.file.path in taken], [c for c in ordered if c.file.path not in taken]

    def _lines(self, chosen: list[Tracked], rest: list[Tracked], now: Moment) -> Iterator[str]:
        yield f"{len(chosen):,} file{'s' * (len(chosen) != 1)} arrived in {printable(self.selection.place)}:"
        for each in chosen[:20]:
            yield f"{self._name(each)}, {human_size(each.file.size)}, {_age(now.wall - each.arrived_at)} old"
        if rest:
            amount = f"{len(rest):,}{'' if self._cutoff is None else ' or more'}"
            yield f"max_files leaves {amount}, starting with {', '.join(map(self._name, rest[:10]))}"

    def _with_records(
        self,
        outcome: Outcome,
        files: Iterable[Tracked],
        choose: Callable[[list[Tracked]], list[Tracked]] = list,
    ) -> Outcome:
        """Many files are left for a thread to order, choose from and describe."""
        own = copies(files)
        outcome.describe = lambda: list(map(self._record, choose(sorted(own, key=self.tracker.order))))
        return outcome if len(own) > MAP_LIMIT else outcome.described()

    def _record(self, tracked: Tracked) -> FileRecord:
        file, vouchers = tracked.file, self.tracker.vouchers(tracked.file)
        return self.selection.record(file, tracked.arrived_at, occasion=tracked.created_at, vouchers=vouchers)

    def _give_up(self, ready: list[Tracked], timed_out: bool, reasons: Reasons) -> Outcome:
        plan, counts = self.plan, reasons.counts
        if timed_out:
            text = f"The wait timed out at {show_time(plan.deadline)}"
        elif plan.only_present:
            text = "The wait takes only what is present, and ended"
        else:
            text = f"The window closed at {show_time(plan.window.end)}"
        text += f" {self._shortfall(ready)}"
        message = "\n  ".join([text, *(reasons.lines() or ["The folder holds no file."])])
        is_unreadable = counts[Why.UNREADABLE] and self.tracker.having(Why.UNREADABLE)
        if plan.min_files == 0 and not ready and not is_unreadable:
            return Outcome(Ending.ARRIVED, message)
        inside = len(self.tracker.files) - counts[Why.TOO_LATE]
        outside = counts[Why.TOO_LATE] + self.memory.leftovers
        ending = Ending.OUTSIDE_WINDOW if outside and not inside else Ending.NO_MATCH
        came = (each for each in self.tracker.files.values() if each.why not in _NOT_PARTS)
        partial = islice(came, MOST_FILES)
        return self._with_records(Outcome(Ending.UNREADABLE if is_unreadable else ending, message), partial)

    def _shortfall(self, ready: list[Tracked]) -> str:
        if not ready:
            return f"with no file for {self.selection}."
        if missing := self._unmatched_patterns(ready):
            return f"with no file for {', '.join(missing)} in {printable(self.selection.place)}."
        if len(ready) < self.plan.min_files:
            return f"with {len(ready):,} of {self.plan.min_files:,} files for {self.selection}."
        return f"before {self.selection} had been quiet for {self.plan.quiet_for:g} s."

    def _name(self, candidate: Tracked) -> str:
        return quoted(candidate.file.path[len(self.selection.folder) :])


def _earliest_arrival(file: FileInfo) -> float:
    """Only an inspection gives a file's creation time, which may be later."""
    return file.changed_at if file.changed_at and file.changed_at < file.modified_at else file.modified_at


def _age(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} seconds"
