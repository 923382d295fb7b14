"""What an SMB server's status codes mean for us. The numbers are those of MS-ERREF 2.3.1."""

from __future__ import annotations

from smbprotocol.exceptions import (
    SMBAuthenticationError,
    SMBException,
    SMBLinkRedirectionError,
    SMBOSError,
    SMBResponseException,
)

from airflow_file_events.model.errors import (
    AccessDenied,
    CannotRename,
    FileMissing,
    FolderMissing,
    NameTaken,
    PassingFault,
    StoreError,
)

NO_MORE_ENTRIES = (0x80000006, 0xC000000F)
NO_SUCH_FOLDER = 0xC000003A
NO_SUCH_PATH = (0xC0000034, NO_SUCH_FOLDER, 0xC0000225)
NO_SUCH_SHARE = 0xC00000CC
TOO_MANY_CHANGES = 0x0000010C
IN_USE, NAME_TAKEN, _BEING_DELETED = 0xC0000043, 0xC0000035, 0xC0000056
HELD = (IN_USE, NAME_TAKEN, _BEING_DELETED)


class InUse(StoreError):
    """Another program holds the file. Unlike a `PassingFault` of the link, this needs no new login."""


_MEANINGS: dict[int | None, tuple[type[StoreError], str]] = {
    0xC000000F: (FileMissing, "No such file"),
    **dict.fromkeys(NO_SUCH_PATH, (FileMissing, "No such file")),
    0xC0000103: (FileMissing, "Not a folder"),
    0xC00000BA: (FileMissing, "A folder, not a file"),
    _BEING_DELETED: (FileMissing, "Being deleted"),
    0xC0000123: (FileMissing, "Deleted"),
    NAME_TAKEN: (NameTaken, "The name is taken"),
    NO_SUCH_SHARE: (FolderMissing, "No such share (the first part of the path names the share)"),
    IN_USE: (InUse, "Another program has the file open"),
    0xC0000054: (InUse, "Another program has locked the file"),
    0xC00000D4: (CannotRename, "On another volume"),
    0xC0000033: (StoreError, "The server does not allow this name"),
    0xC000007F: (StoreError, "The disk is full"),
    0xC0000044: (StoreError, "The quota is used up"),
    0xC0000022: (AccessDenied, "Access denied"),
    0xC0000061: (AccessDenied, "A privilege is missing"),
    0xC00000A2: (AccessDenied, "The share is read-only"),
    0xC0000121: (AccessDenied, "The file is read-only"),
    0xC0000064: (AccessDenied, "Wrong user name or password"),
    0xC000006A: (AccessDenied, "Wrong user name or password"),
    0xC000006D: (AccessDenied, "Wrong user name or password"),
    0xC000006E: (AccessDenied, "The account is restricted"),
    0xC000006F: (AccessDenied, "The account may not log in at this hour"),
    0xC0000070: (AccessDenied, "The account may not log in from this machine"),
    0xC0000071: (AccessDenied, "The password has expired"),
    0xC0000072: (AccessDenied, "The account is disabled"),
    0xC000015B: (AccessDenied, "The account may not log in over the network"),
    0xC0000193: (AccessDenied, "The account has expired"),
    0xC0000224: (AccessDenied, "The password must be changed"),
    0xC0000234: (AccessDenied, "The account is locked out"),
    0xC000005E: (PassingFault, "No domain controller answers"),
    0xC000009A: (PassingFault, "The server is short of resources"),
    0xC0000205: (PassingFault, "The server is short of resources"),
    0xC000011F: (PassingFault, "The server has too many files open"),
    0xC00000D0: (PassingFault, "The server accepts no more connections"),
    0xC00000B5: (PassingFault, "The server's disk timed out"),
    0xC00000E5: (PassingFault, "The server had an internal error"),
    0xC00000C9: (PassingFault, "The share was disconnected"),
    0xC0000128: (PassingFault, "The server closed the file"),
    0xC0000203: (PassingFault, "The server ended the session"),
    0xC000035C: (PassingFault, "The session has expired"),
    0xC000026D: (PassingFault, "DFS is unavailable"),
    0xC0000466: (PassingFault, "The server is unavailable"),
    0xC0000467: (PassingFault, "The file is unavailable"),
    0xC0000480: (PassingFault, "The share is unavailable"),
}


def of(error: BaseException) -> int | None:
    if isinstance(error, SMBOSError):
        return int(error.ntstatus)
    return int(error.status) if isinstance(error, SMBResponseException) else None


def explain(error: Exception) -> tuple[type[StoreError], str] | None:
    if (status := of(error)) is not None:
        kind, cause = _MEANINGS.get(status, (StoreError, "The server refused"))
        return kind, f"{cause} (status 0x{status:08X})"
    # The library has no class for a login that the server turned into a guest's.
    if isinstance(error, SMBAuthenticationError) or "authenticated as a guest" in str(error):
        return AccessDenied, str(error)
    if isinstance(error, SMBLinkRedirectionError):
        return StoreError, str(error)
    # It reports a failed connect as a ValueError.
    if isinstance(error, SMBException | OSError) or isinstance(error.__cause__, OSError):
        return PassingFault, str(error)
    return None
