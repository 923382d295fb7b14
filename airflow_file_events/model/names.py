"""Names as text: how they are compared, and how they are shown."""

from __future__ import annotations

import unicodedata

from airflow_file_events.model.records import storable


def printable(text: str) -> str:
    """Text that cannot forge a log line or drive a terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in storable(text))


def quoted(name: str) -> str:
    return f"`{printable(name)}`"


def compose(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFC", text)


def fold(text: str) -> str:
    return text.lower() if text.isascii() else compose(compose(text).casefold())


def lower_extension(name: str) -> str:
    stem, dot, extension = name.rpartition(".")
    return stem + dot + extension.lower() if dot else name
