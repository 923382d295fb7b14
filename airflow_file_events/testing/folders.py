"""A fresh folder on a test server, seen both through the product's store and behind its back."""

from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, Protocol

from airflow_file_events.model.files import FileInfo
from airflow_file_events.model.location import parse_location
from airflow_file_events.model.scope import Scope
from airflow_file_events.stores.base import Store
from airflow_file_events.stores.registry import open_store


class Server(Protocol):
    """Changes files as a sender would, without the store. `put` is called from several threads."""

    conn_id: str | None

    def new_folder(self) -> str:
        """The address of a new empty folder, ending in a slash."""

    def put(self, address: str, data: bytes) -> None: ...

    def get(self, address: str) -> bytes | None: ...

    def remove(self, address: str) -> None: ...


async def chunks(*parts: bytes) -> AsyncIterator[bytes]:
    for part in parts:
        yield part


class Folder:
    """Names given to the methods are relative to the folder."""

    def __init__(self, server: Server) -> None:
        self.server = server
        self.address = server.new_folder()
        assert self.address.endswith("/"), "new_folder() must give an address that ends in a slash."
        self.location = parse_location(self.address, server.conn_id)
        self.root = self.location.path
        self._stores: list[Store] = []
        self.store = self.another_store()

    def another_store(self) -> Store:
        """A store with a connection of its own, as a second process would have."""
        self._stores.append(open_store(self.location))
        return self._stores[-1]

    def path(self, name: str) -> str:
        return self.root + name

    def put(self, name: str, data: bytes = b"data") -> None:
        self.server.put(self.address + name, data)

    def put_many(self, names: Sequence[str]) -> None:
        self.put(names[0])
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(self.put, names[1:]))

    def get(self, name: str) -> bytes | None:
        return self.server.get(self.address + name)

    def remove(self, name: str) -> None:
        self.server.remove(self.address + name)

    async def listing(self, **scope: Any) -> dict[str, FileInfo]:
        """The files that the scope asks for, by name."""
        wanted = Scope(self.root, **scope)
        files = [file async for page in self.store.list(wanted) for file in page.files]
        assert len({file.path for file in files}) == len(files), f"A file was listed twice: {files[:9]}"
        assert all(file.path.startswith(self.root) for file in files), "A file outside the folder was listed"
        return {file.path.removeprefix(self.root): file for file in files if wanted.covers(file.path)}

    async def close(self) -> None:
        for store in self._stores:
            await store.close()


@asynccontextmanager
async def fresh_folder(server: Server) -> AsyncIterator[Folder]:
    folder = Folder(server)
    try:
        folder.root = await folder.store.resolve(folder.root)
        yield folder
    finally:
        await folder.close()
