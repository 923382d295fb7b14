"""Criteria applied to one folder of one store. Parsing a DAG needs none of this."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, get_args

from airflow_file_events.keywords import Order
from airflow_file_events.model.files import FileInfo, Traits
from airflow_file_events.model.location import as_folder
from airflow_file_events.model.names import compose, fold, printable
from airflow_file_events.model.ordering import Order as Ordering
from airflow_file_events.model.ordering import ordering
from airflow_file_events.model.reasons import Why
from airflow_file_events.model.records import Fields, FileRecord, make_record
from airflow_file_events.model.scope import Scope
from airflow_file_events.model.working_names import (
    JOB_PARTS,
    Use,
    has_use,
    job_of_marker,
    may_hold_control_file,
)
from airflow_file_events.selection import patterns
from airflow_file_events.selection.criteria import Criteria, field_names
from airflow_file_events.selection.delivery_matching import DeliveryMatcher
from airflow_file_events.selection.delivery_rule import FOLDER
from airflow_file_events.selection.fields import BadField
from airflow_file_events.selection.markers import MarkerRule
from airflow_file_events.selection.matching import Matcher
from airflow_file_events.selection.patterns import PatternSpec

DEFAULT_STABLE_FOR = 10.0
# Long enough to notice a sender that goes straight on writing after its rename.
_AFTER_RENAME, _AFTER_REMOTE_RENAME = 0.004, 0.03


class Selection:
    """Criteria applied to one folder of one store."""

    def __init__(
        self, criteria: Criteria, traits: Traits, path: str, last_part_is_pattern: bool = False
    ) -> None:
        self.criteria, self.traits = criteria, traits
        self.location = criteria.location
        self.folder = path[: path.rfind("/") + 1] if last_part_is_pattern else as_folder(path)
        include = (path[len(self.folder) :],) if last_part_is_pattern else criteria.include
        rule = criteria.delivery
        if not (include or criteria.name_pattern):
            include = ("**",) if rule.manifest else ("*",)  # A manifest may name files in subfolders.
        self.is_guessed_file = last_part_is_pattern and criteria.last_part_is_pattern() is None
        ignore_case = criteria.ignore_case or traits.ignores_case
        self.spell = fold if ignore_case else compose
        """Gives two names that are the same to this store one spelling."""
        self._chosen_by: list[Any] = [include, criteria.exclude, criteria.recursive, ignore_case]
        if criteria.name_pattern or rule.manifest or rule.checksum_file:
            self._chosen_by += [
                criteria.name_pattern,
                rule.manifest_globs,
                rule.checksum_file,
            ]
        self.matcher = _matcher(*self._chosen_by)
        special = self.matcher if isinstance(self.matcher, DeliveryMatcher) else None
        self.name_pattern = special.name_pattern if special else None
        self.sidecars = special.sidecars if special else None
        self._manifests = special.manifests if special else None
        self._has_regex_fields = bool(field_names(None, include))
        self.markers = MarkerRule(criteria.done_file, ignore_case) if criteria.done_file else None
        default_stable_for = 0.0 if traits.appears_whole else DEFAULT_STABLE_FOR
        self.stable_for = default_stable_for if criteria.stable_for is None else criteria.stable_for
        self.poke_interval = criteria.poke_interval or traits.poke_interval
        self.needles, prefixes = self.matcher.needles, self.matcher.prefixes
        for companions in filter(None, (self.markers, self.sidecars)):
            self.needles |= companions.needles()
            prefixes |= companions.prefixes(prefixes)
        prefixes |= _prefixes_of_job_markers(prefixes)
        scope = Scope(self.folder, self.matcher.depth, tuple(prefixes), self.matcher.names_hidden_folders)
        self.scope = Scope.union([scope])

    @property
    def place(self) -> str:
        return self.location.show(self.folder)

    @property
    def names_one_file(self) -> bool:
        (first, *others), recursive = self._chosen_by[0] or ("*",), self.criteria.recursive
        return isinstance(first, str) and not (others or recursive or re.search(r"[*?\[{]", first))

    def settle_time(self, file: FileInfo, is_renamed: bool = False) -> float:
        """`is_renamed` into place by its sender, which says nothing of a whole that it is part of."""
        if self.criteria.stable_for is not None:
            return self.stable_for
        if is_renamed and self.criteria.probe_writers:
            is_part = self.criteria.delivery.has_groups or (self.markers and self.markers.is_for_folder)
            if not is_part:
                return _AFTER_RENAME if file.local_clock else _AFTER_REMOTE_RENAME
        return DEFAULT_STABLE_FOR if file.may_grow else self.stable_for

    def lacks_size(self, file: FileInfo) -> Why | None:
        if self._manifests and (not file.size or self.is_manifest(file.path)):
            return None  # Its manifest may say that it is empty.
        if not file.size and not self.criteria.allow_empty:
            return Why.EMPTY
        return Why.TOO_SMALL if file.size < self.criteria.min_size else None

    def is_marker(self, path: str) -> bool:
        """Or a checksum file, which is a marker whose content must match."""
        if self.sidecars and self.sidecars.is_marker(path[len(self.folder) :]):
            return True
        return self.markers is not None and self.markers.is_marker(path[len(self.folder) :])

    def is_manifest(self, path: str) -> bool:
        return self._manifests is not None and self._manifests.matches(path[len(self.folder) :])

    def fields(self, relative: str) -> Fields:
        """Of a name that matches."""
        found = self.matcher.regex_fields(relative) if self._has_regex_fields else {}
        if self.name_pattern:
            with suppress(BadField):  # A manifest matches, and need not fit.
                found |= self.name_pattern.read(relative) or {}
        return found

    def group_name(self, relative: str) -> str:
        """Such as ``dt=2027-01-04`` for a folder, or ``vendor=acme/date=2027-01-04`` for fields."""
        names, folder = self.criteria.delivery.group_by, relative.rpartition("/")[0] or "."
        fields = {} if names == (FOLDER,) else self.fields(relative)
        return "/".join(folder if name == FOLDER else f"{name}={fields.get(name)}" for name in names)

    def ordering(self, *, numbered: bool = False) -> Ordering:
        order_by, cut = self.criteria.order_by, len(self.folder)
        if order_by in get_args(Order):
            return ordering(order_by, numbered=numbered)

        @lru_cache(maxsize=1024)
        def rank(path: str) -> tuple[object, ...]:
            value = self.fields(path[cut:]).get(order_by)
            return (1,) if value is None else (0, value)

        return lambda file, _: (rank(file.path), file.path)

    def record(
        self,
        file: FileInfo,
        arrived_at: float,
        event: str = "created",
        previous_path: str | None = None,
        occasion: object = "",
        vouchers: Any = None,
    ) -> FileRecord:
        """`vouchers` are more keys, which say what vouched for the file."""
        record = make_record(self.location, self.folder, file, arrived_at, event, previous_path, occasion)
        if fields := self.fields(file.path[len(self.folder) :]):
            record["fields"] = fields
        if vouchers:
            record.update(vouchers)
        return record

    def may_any_speak(self, files: Sequence[FileInfo]) -> bool:
        """False if none of them can hold back or release another."""
        heeds_temporary = self.markers or self.sidecars or self.criteria.delivery.quiet_for
        return bool(heeds_temporary) or may_hold_control_file([file.path for file in files])

    def speaks_for_others(self, path: str) -> bool:
        """Whether the file may hold back or release others, so that the tracker must always see it."""
        is_working = has_use(path[len(self.folder) :], Use.CONTROL, Use.TEMPORARY)
        return is_working or self.is_marker(path) or job_of_marker(path) is not None

    def matches(self, path: str) -> bool:
        return (
            path.startswith(self.folder)
            and self.matcher.matches(path[len(self.folder) :])
            and not self.is_marker(path)
        )

    def is_unrelated(self, path: str) -> bool:
        """Neither a match nor a near miss, nor a file that vouches for one."""
        relative = path[len(self.folder) :]
        if not any(map(fold(relative).__contains__, self.needles)):
            return True  # Most waits are thus spared the compiling of patterns for near misses.
        return not (
            self.is_marker(path) or self.matcher.matches(relative) or self.matcher.near_miss(relative)
        )

    def coverage(self) -> str:
        """Which paths match, in a form that `coverage_test` reads after the settings have been edited."""
        return json.dumps([self.folder, *self._chosen_by])

    def to_json(self) -> dict[str, Any]:
        """What a person needs to know of it."""
        return {
            "place": printable(self.place),
            "conn_id": self.location.conn_id,
            "include": patterns.show_some((*self._chosen_by[0], *filter(None, [self.criteria.name_pattern]))),
            "exclude": patterns.show_some(self.criteria.exclude),
            "recursive": self.criteria.recursive,
            "stable_for": self.stable_for,
            "done_file": self.criteria.done_file,
        }

    def __str__(self) -> str:
        about = self.to_json()
        text = f"{', '.join(about['include'])} in {about['place']}"
        text += " and its subfolders" if about["recursive"] else ""
        return text + (f", except {', '.join(about['exclude'])}" if about["exclude"] else "")


def coverage_test(coverage: str) -> Callable[[str], bool]:
    folder, *chosen_by = json.loads(coverage)
    matcher = _matcher(*chosen_by)
    return lambda path: path.startswith(folder) and matcher.matches(path[len(folder) :])


def _matcher(*chosen_by: Any) -> Matcher:
    return (DeliveryMatcher if len(chosen_by) > 4 else Matcher)(*chosen_by)


def is_edit(*coverages: str) -> bool:
    """Whether they differ by more than taking one path first for a file and then for a folder."""
    return len({repr(_as_typed(*json.loads(coverage))) for coverage in coverages}) > 1


def _as_typed(folder: str, include: list[PatternSpec], *rest: object) -> object:
    return [f"{folder}{spec}".removesuffix("/*") for spec in include], rest


def looks_like_a_file(path: str) -> bool:
    """For a path that does not exist yet: ``daily.csv`` and ``_SUCCESS`` are files, ``inbound`` is not."""
    return bool(re.search(r"\.[A-Za-z0-9]*[A-Za-z][A-Za-z0-9]*\Z|(\A|/)_[A-Z]+\Z", path))


def _prefixes_of_job_markers(of_files: Iterable[str]) -> set[str]:
    """A listing of `part-*` alone would not show whether their job has committed."""
    places = (prefix.rpartition("/") for prefix in of_files)
    return {
        folder + slash + "_"
        for folder, slash, start in places
        if start.startswith(JOB_PARTS) or (start and JOB_PARTS.startswith(start))
    }
