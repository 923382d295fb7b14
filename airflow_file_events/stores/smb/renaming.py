"""A rename that only one of several rivals wins, whether they want one file or one name. It blocks."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress

from smbclient._io import SMBFileTransaction, set_info
from smbprotocol.exceptions import SMBException, SMBOSError
from smbprotocol.file_info import FileRenameInformation
from smbprotocol.open import CreateOptions
from smbprotocol.open import FilePipePrinterAccessMask as Access

from airflow_file_events.model.errors import CannotRename
from airflow_file_events.model.files import digest
from airflow_file_events.model.names import fold
from airflow_file_events.model.naming import is_claimed
from airflow_file_events.stores.smb import status as smb_status
from airflow_file_events.stores.smb.link import Facts, SmbLink, seconds

_LOCK_IS_STALE_AFTER = 60.0


def rename(link: SmbLink, source: str, target: str, replace: bool) -> None:
    file, destination = link.claim(source), link.handle(target, Access.FILE_READ_ATTRIBUTES)
    if file.fd.tree_connect.is_dfs_share or destination.fd.tree_connect.is_dfs_share:
        # Only an open finds out where a DFS link leads.
        for path in (source, target):
            _facts(link, path)
        file, destination = link.claim(source), link.handle(target, Access.FILE_READ_ATTRIBUTES)
    share, name = destination.fd.tree_connect, destination.fd.file_name
    if share.share_name.lower() != file.fd.tree_connect.share_name.lower():
        raise CannotRename(f"{source} and {target} are on different shares.")
    change = FileRenameInformation()
    change["replace_if_exists"] = replace
    change["file_name"] = name.split("\\", 2)[-1] if share.is_dfs_share else name
    # A claim's new name is its own.
    alone = nullcontext() if replace or is_claimed(target) else _locking(link, target)
    with alone, SMBFileTransaction(file) as transaction:
        set_info(transaction, change)


def name_lock(path: str) -> str:
    """It is named like our drafts, which nothing takes."""
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{digest(fold(name), size=16).hex()}.part"


@contextmanager
def _locking(link: SmbLink, target: str) -> Iterator[None]:
    """Samba looks for a name and then renames, so rivals can replace each other. Creating is atomic."""
    options = CreateOptions.FILE_NON_DIRECTORY_FILE | CreateOptions.FILE_DELETE_ON_CLOSE
    lock = link.handle(name_lock(target), Access.DELETE, sharing=0, options=options, create=True)
    try:
        lock.open()
    except SMBException as error:
        if (status := smb_status.of(error)) in smb_status.HELD:
            _remove_if_stale(link, name_lock(target))
            # Once one has won, the others need not queue to hear so.
            refusal = smb_status.NAME_TAKEN if _facts(link, target) else smb_status.IN_USE
            raise SMBOSError(refusal, target) from error
        if status in (None, smb_status.NO_SUCH_FOLDER):
            raise
        yield  # Such as a folder that forbids deleting, or hidden names.
        return
    try:
        yield
    finally:
        with suppress(SMBException, OSError):  # It then goes with the connection.
            lock.close()


def _remove_if_stale(link: SmbLink, lock: str) -> None:
    """One is left only if the server has crashed."""
    if (facts := _facts(link, lock)) and abs(time.time() - seconds(facts.written)) > _LOCK_IS_STALE_AFTER:
        with suppress(SMBException):
            link.remove(lock)


def _facts(link: SmbLink, path: str) -> Facts | None:
    try:
        return link.look(path).facts
    except SMBException:
        return None
