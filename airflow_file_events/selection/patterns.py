"""Reads `include` and `exclude` as people type them, into plain JSON."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeAlias

from airflow_file_events.model.errors import invalid
from airflow_file_events.model.names import printable
from airflow_file_events.model.values import as_rendered, is_unset, read_literal

MAX_PATTERNS = 1000
MAX_PATTERN_LENGTH = 1024
_LONGEST_TEXT = MAX_PATTERNS * MAX_PATTERN_LENGTH

# A glob, or a regular expression with its flags.
PatternSpec: TypeAlias = str | tuple[str, int]

CLASS = r"\[[!^]?\]?[^\]/]*\]"
# A class that is never closed is passed over too, or a run of brackets would take quadratic time.
_SEPARATOR = rf"{CLASS}|\[[^\]/]*|\{{[^{{}}]*\}}|(,|;(?=\s*\*))"
_ALTERNATIVES = r"\{(?!\])([^{}]*,[^{}]*)\}"
# What a template makes of a list or a dict. As a glob it would be one class of letters.
_RENDERED_LIST = r"""(?s)[\[(]['"{].*['"}],?[\])]|\{['"]regex['"]:.*\}"""
_INNER_GLOBSTAR = r"(?<=[^/*])\*\*+|\*\*+(?=[^/*])|\*{3,}"


def parse_patterns(keyword: str, value: object) -> tuple[PatternSpec, ...]:
    if is_unset(value):
        return ()
    if isinstance(value, str) and len(value) <= _LONGEST_TEXT and re.fullmatch(_RENDERED_LIST, value.strip()):
        value = read_literal(value)
    if isinstance(value := as_rendered(value), str):
        items: Iterable[object] = filter(None, _split(value))
    elif isinstance(value, set | frozenset):
        items = sorted(value, key=str)
    else:
        items = value if isinstance(value, list | tuple) else [value]
    parsed = [_parse_one(keyword, item) for item in islice(items, MAX_PATTERNS + 1)]
    _check_count(keyword, value, len(parsed))
    specs = tuple(dict.fromkeys(parsed))
    total = 0
    for spec in specs:
        total += len(list(islice(expand(spec), MAX_PATTERNS + 1))) if isinstance(spec, str) else 1
        _check_count(keyword, value, total)
    return specs


def to_json(specs: tuple[PatternSpec, ...]) -> list[object]:
    # Lists only: Airflow mangles a dict inside a list among a watcher's arguments.
    return [spec if isinstance(spec, str) else list(spec) for spec in specs]


def show(spec: PatternSpec) -> str:
    return spec if isinstance(spec, str) else f"/{spec[0]}/"


def show_some(specs: tuple[PatternSpec, ...]) -> list[str]:
    return [printable(show(spec)) for spec in specs[:20]]


def escape(name: str) -> str:
    """A glob for a name that has no `*` or `?`."""
    return re.sub(r"\[|\{(?=.*,)", r"[\g<0>]", name)


def expand(glob: str) -> Iterator[str]:
    """Rewrite ``{a,b}``, and a ``**`` inside a name, as globs that have neither."""
    unfinished = [glob]
    while unfinished:
        glob = unfinished.pop()
        if found := re.search(_ALTERNATIVES, glob):
            options = [option.strip() for option in found[1].split(",")]
        elif found := re.search(_INNER_GLOBSTAR, glob):
            options = ["*", "*/**/*"]
        else:
            yield glob
            continue
        unfinished += [glob[: found.start()] + option + glob[found.end() :] for option in options]


def check_glob(keyword: str, glob: str) -> None:
    if "[" in re.sub(CLASS, "", glob):
        raise invalid(keyword, glob, "has a '[' that is never closed. For a plain '[' write '[[]'.")
    for character_class in re.findall(CLASS, glob):
        for low, high in re.findall(r"(.)-(.)", character_class[1:-1].lstrip("!^")):
            if low > high:
                raise invalid(keyword, glob, f"has the backward range {low}-{high}.")


def _split(text: str) -> Iterator[str]:
    start = 0
    for found in re.finditer(_SEPARATOR, text[:_LONGEST_TEXT]):
        if found[1]:
            yield text[start : found.start()].strip()
            start = found.end()
    yield text[start:].strip()


def _check_count(keyword: str, value: object, patterns: int) -> None:
    if patterns > MAX_PATTERNS:
        raise invalid(keyword, value, f"has more than the limit of {MAX_PATTERNS} patterns.")


def compile_regex(keyword: str, text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise invalid(keyword, text, f"is not a regular expression: {error}.") from None


def _parse_one(keyword: str, item: object) -> PatternSpec:
    if isinstance(item, Mapping):
        if item.keys() != {"regex"} or not isinstance(regex := as_rendered(item["regex"]), str):
            raise invalid(keyword, item, "must be like {'regex': 'a.*'}. To ignore case, begin with (?i).")
        item = compile_regex(keyword, regex) if len(regex) <= MAX_PATTERN_LENGTH else regex
    if isinstance(item, re.Pattern):
        item = [item.pattern, item.flags]
    text, flags = (
        item if isinstance(item, list) and len(item) == 2 and isinstance(item[1], int) else (item, None)
    )
    if not isinstance(text, str) or not text:
        raise invalid(keyword, item, "must be a glob such as '*.csv', or a compiled regular expression.")
    if len(text) > MAX_PATTERN_LENGTH:
        raise invalid(keyword, text, f"is longer than the limit of {MAX_PATTERN_LENGTH} characters.")
    if flags is not None:
        return text, flags
    if "\\" in text or (text.startswith("^") and text.endswith("$")):
        raise invalid(
            keyword,
            text,
            "is not a glob. Separate folders with '/';"
            " for a regular expression use re.compile or {'regex': ...}.",
        )
    if text.startswith("/") or "://" in text or ".." in text.split("/"):
        raise invalid(keyword, text, "must be relative to the folder in `path`, and stay inside it.")
    check_glob(keyword, text)
    glob = re.sub("/+", "/", text).removeprefix("./")
    return glob + "**" if glob.endswith("/") or not glob else glob
