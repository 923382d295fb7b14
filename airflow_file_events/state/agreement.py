"""Lets several processes agree on one answer in a store that has only reads and writes."""

from __future__ import annotations

import asyncio
import random
import uuid
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Any

from airflow_file_events.state.store import State


async def wins(state: State, key: str) -> bool:
    """Lamport's splitter: of all who try one key at most one wins, and one who is alone does.

    `<key>/door` stays, and shows that someone has tried.
    """
    token, claim, door, won = uuid.uuid4().hex, f"{key}/claim", f"{key}/door", False
    await state.set(claim, token)
    if await state.get(door) is None:
        await state.set(door, True)
        won = await state.get(claim) == token
    await state.delete(claim)
    return won


async def is_tried(state: State, key: str) -> bool:
    return await state.get(f"{key}/door") is not None


async def agree(state: State, key: str, propose: Callable[[Any], Awaitable[Any]]) -> Any:
    """The value that later callers will see. `propose` is given the one so far, or None, and may keep it.

    This is Paxos with one acceptor. Whoever wins a round reads the last value, writes its own under the
    round's number, and knows that it holds if no later round has begun. `key` itself gets a copy.
    """
    for number in count(1):
        if not await wins(state, f"{key}/{number}"):
            continue
        earlier = None
        for name in (*(f"{key}/{before}" for before in range(number - 1, 0, -1)), key):
            if (earlier := await state.get(name)) is not None:
                break
        await state.set(f"{key}/{number}", value := await propose(earlier))
        if not await is_tried(state, f"{key}/{number + 1}"):
            await state.set(key, value)
            return value
        await asyncio.sleep(random.uniform(0, 0.1 * min(number, 10)))
    raise AssertionError


async def is_unopposed(state: State, key: str, value: Any) -> bool:
    """Round 0 of `agree`, in two calls. Only one party may ever try it for a key. If opposed, use `agree`."""
    await state.set(key, value)
    return not await is_tried(state, f"{key}/1")


async def forget(state: State, key: str) -> None:
    for number in count(1):
        if not await is_tried(state, f"{key}/{number}"):
            break
        await state.delete(f"{key}/{number}")
        await state.delete(f"{key}/{number}/door")
    await state.delete(key)
