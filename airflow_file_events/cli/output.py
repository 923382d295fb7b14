"""Results go to standard output and everything else to standard error, with no raw control character."""

from __future__ import annotations

import json
import shutil
import sys
import time
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any

from airflow import settings

from airflow_file_events import compat
from airflow_file_events.model.names import printable

_CLEAR_LINE = "\r\x1b[K"
_WIDEST_PADDING = 60


def say(text: str) -> None:
    print(_CLEAR_LINE * sys.stderr.isatty() + printable(text), file=sys.stderr, flush=True)


class Progress:
    """One line that rewrites itself, on a terminal only."""

    def __init__(self) -> None:
        self._due = time.monotonic() + 0.3

    def show(self, text: str) -> None:
        if time.monotonic() >= self._due and sys.stderr.isatty():
            self._due = time.monotonic() + 0.1
            line = printable(text)[: shutil.get_terminal_size().columns - 1]
            print(_CLEAR_LINE + line, end="", file=sys.stderr, flush=True)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        print(_CLEAR_LINE * sys.stderr.isatty(), end="", file=sys.stderr, flush=True)


def is_data(output: str) -> bool:
    return output in ("json", "yaml")


def show(output: str, data: Any, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Not Airflow's printer: that reads brackets in names as markup, and makes every value a string."""
    if output == "json":
        print(json.dumps(data))
    elif output == "yaml":
        print(compat.as_yaml(data), end="")
    elif cells := [printable("" if value is None else str(value)) for row in rows for value in row]:
        print("\n".join(_table(headings, cells, ruled=output == "table")))


def _table(headings: Sequence[str], cells: list[str], ruled: bool) -> list[str]:
    """`cells` holds one row after another, as a list for each would keep the garbage collector busy."""
    columns = [[heading, *cells[at :: len(headings)]] for at, heading in enumerate(headings)]
    widths = [min(max(map(len, column)), _WIDEST_PADDING) for column in columns]
    template = (" | " if ruled else "  ").join(f"%-{width}s" for width in widths)
    lines = [(template % row).rstrip() for row in zip(*columns, strict=True)]
    if ruled:
        lines.insert(1, "=+=".join("=" * width for width in widths))
    return lines


def clock_time(moment: str | None, zone: Any = None) -> str:
    if not moment:
        return ""
    return (
        datetime.fromisoformat(moment).astimezone(zone or settings.TIMEZONE).strftime("%Y-%m-%d %H:%M:%S %Z")
    )


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
