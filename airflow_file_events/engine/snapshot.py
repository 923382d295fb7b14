"""A fingerprint of each file in a folder, so that subscribers hear only of changes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import islice, repeat
from operator import and_, attrgetter

from airflow_file_events.engine.clock import Pacer
from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.scope import Scope

_PER_TURN = 500
_EXPECTED = -1  # No print is.
_PRINT = (1 << 60) - 1  # Python keeps a number of 60 bits in 32 bytes, and a whole hash in 48.


class Snapshot:
    def __init__(self, pacer: Pacer) -> None:
        self.prints: dict[str, int] = {}
        self._pacer = pacer

    def latest(self, limit: int) -> list[str]:
        return list(islice(reversed(self.prints), limit))

    def holds(self, file: FileInfo) -> bool:
        return self.prints.get(file.path) == hash(file) & _PRINT

    def doubt(self, path: str) -> None:
        """Whatever is next seen there counts as a change."""
        if path in self.prints:
            self.prints[path] = 0

    async def expect(self, paths: list[str]) -> None:
        """Use a subscriber's own strings as keys: a million names held twice would cost 100 MB."""
        for start in range(0, len(paths), _PER_TURN):
            self.prints.update(dict.fromkeys(paths[start : start + _PER_TURN], _EXPECTED))
            await self._pacer.breathe()

    def note_first(self, files: Sequence[FileInfo]) -> None:
        """`note` at half the cost, with nothing to compare with."""
        prints = map(and_, map(hash, files), repeat(_PRINT))
        self.prints.update(zip(map(attrgetter("path"), files), prints, strict=True))

    def note(self, files: Iterable[FileInfo], missing: dict[str, int]) -> list[FileInfo]:
        """Record what is there, strike it from `missing`, and return what has changed."""
        changed, prints = [], self.prints
        for file in files:
            fingerprint = hash(file) & _PRINT
            if (missing.pop(file.path, None) or prints.get(file.path)) != fingerprint:
                prints[file.path] = fingerprint
                changed.append(file)
        return changed

    async def forget(self, missing: Iterable[str], scope: Scope, skipped: Iterable[str]) -> list[str]:
        """Returns the paths that have gone: they were seen before, and the listing would have shown them."""
        gone, unseen = [], tuple(skipped)
        for position, path in enumerate(missing):
            if not path.startswith(unseen) and self.prints.pop(path) != _EXPECTED and scope.covers(path):
                gone.append(path)
            if position % _PER_TURN == 0:
                await self._pacer.breathe()
        return gone
