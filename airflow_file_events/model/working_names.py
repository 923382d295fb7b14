"""The names that senders' programs use for themselves. Such a file matches only a pattern that names it.

Each row is a whole form that a known program writes. A word or a first character proves nothing:
`_orders.csv`, `~report.csv` and `partial_results.csv` are data.
"""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple


class Use(Enum):
    TEMPORARY = auto()
    """Holds data that will get its real name once it is whole."""
    CONTROL = auto()
    """Lies beside an unfinished file, whose name it bears with one more extension."""
    LITTER = auto()
    """Never becomes data. Listings do not enter such a folder."""
    HIDDEN = auto()
    """May be any of these."""


class WorkingName(NamedTuple):
    form: str
    """A glob, in any letter case; a folder's ends with a slash. A pattern that fits it names the file."""
    use: Use
    sender: str
    exactly: str = ".*"
    """A regular expression that the name must fit too, where ordinary names could have the form."""


TEMPORARY, CONTROL, LITTER, HIDDEN = Use

_ROWS: tuple[tuple[str, Use, str] | tuple[str, Use, str, str], ...] = (
    # Browsers and download managers
    ("*.crdownload", TEMPORARY, "Chrome or Edge"),
    ("*.crswap", TEMPORARY, "Chrome"),
    ("*.part", TEMPORARY, "Firefox, Transmission, Nextcloud and others"),
    ("*.opdownload", TEMPORARY, "Opera"),
    ("*.download", TEMPORARY, "Safari"),
    ("*.download/", TEMPORARY, "Safari"),
    ("*.fdmdownload", TEMPORARY, "Free Download Manager"),
    ("*.dtapart", TEMPORARY, "DownThemAll"),
    ("*.downloading", TEMPORARY, "Baidu Netdisk"),
    ("*.xltd", TEMPORARY, "Xunlei"),
    ("*.!qb", TEMPORARY, "qBittorrent"),
    ("*.!ut", TEMPORARY, "uTorrent"),
    ("*.bc!", TEMPORARY, "BitComet"),
    ("*.aria2", CONTROL, "aria2"),
    ("*.st", CONTROL, "Axel", r".+\.[a-z]\w{1,6}\.st"),
    ("*.ytdl", LITTER, "yt-dlp"),
    # FTP, SFTP and managed transfer
    ("*.filepart", TEMPORARY, "WinSCP"),
    ("*.writing", TEMPORARY, "Spring Integration"),
    ("*.inprogress", TEMPORARY, "Camel or Spark"),
    ("*.incomplete", TEMPORARY, "SFTPPlus"),
    ("*.uploading", TEMPORARY, "upload scripts"),
    ("*.tmp", TEMPORARY, "Windows, Syncthing, Flume and others"),
    ("*.temp", TEMPORARY, "upload scripts"),
    ("*.cyberducksegment/", TEMPORARY, "Cyberduck"),
    (".*", TEMPORARY, "ProFTPD or lftp", r"\.in\..+"),
    (".*", TEMPORARY, "Pure-FTPd or SFTPGo", r"\.(pureftpd|sftpgo)-upload\..+"),
    ("*.lftp-pget-status", CONTROL, "lftp"),
    ("*.aspera-ckpt", CONTROL, "Aspera"),
    ("*.aspx", CONTROL, "Aspera", r".+\.\w{2,7}\.aspx"),
    ("*.camellock", LITTER, "Camel"),
    # Sync and cloud tools
    ("*.partial", TEMPORARY, "rclone, Aspera or Internet Explorer"),
    (".*", TEMPORARY, "rsync", r"\..+\.[A-Za-z0-9]{6}"),
    ("*.gstmp", TEMPORARY, "gsutil or gcloud"),
    # Eight random hex digits. In one letter case they could as well be a date or a hash.
    ("*.????????", TEMPORARY, "the AWS CLI or boto3", r".+\.\w+\.(?=.*[a-f])(?=.*[A-F])[0-9a-fA-F]{8}"),
    ("*.!sync", TEMPORARY, "Resilio Sync"),
    ("*.ffs_tmp", TEMPORARY, "FreeFileSync"),
    ("*.ffs_lock", LITTER, "FreeFileSync"),
    ("*.ffs_db", LITTER, "FreeFileSync"),
    ("_gsdata_/", LITTER, "GoodSync"),
    # Hadoop, Spark and their kin
    ("*._copying_", TEMPORARY, "hadoop fs"),
    ("_temporary/", TEMPORARY, "Hadoop or Spark"),
    ("__magic/", TEMPORARY, "Hadoop's magic committer"),
    ("__magic_job-*/", TEMPORARY, "Hadoop's magic committer"),
    ("_tmp.*/", TEMPORARY, "Hive"),
    ("_task_tmp.*/", TEMPORARY, "Hive"),
    ("_impala_insert_staging/", TEMPORARY, "Impala"),
    ("beam-temp-*/", TEMPORARY, "Beam", r".+-[0-9a-f]{32}"),
    ("+tmp/", TEMPORARY, "Kafka Connect"),
    ("_nifitempdirectory/", TEMPORARY, "NiFi"),
    ("*.in-progress", TEMPORARY, "Flink"),
    ("*.pending", TEMPORARY, "Flink", r"_.+-\d+-\d+.*"),
    ("_success", LITTER, "Hadoop or Spark"),
    ("_metadata", LITTER, "Parquet"),
    ("_common_metadata", LITTER, "Parquet"),
    ("_started_*", LITTER, "Databricks", r"_started_\d+"),
    ("_committed_*", LITTER, "Databricks", r"_committed_(vacuum)?\d+"),
    ("_spark_metadata/", LITTER, "Spark"),
    ("_delta_log/", LITTER, "Delta Lake"),
    ("*_$folder$", LITTER, "Hadoop or EMR"),
    # Desktops
    ("~$*", LITTER, "Microsoft Office"),
    ("*~", LITTER, "editors and rsync's backups"),
    ("thumbs.db", LITTER, "Windows"),
    ("ehthumbs.db", LITTER, "Windows"),
    ("ehthumbs_vista.db", LITTER, "Windows"),
    ("desktop.ini", LITTER, "Windows"),
    ("*:zone.identifier", LITTER, "Windows"),
    ("$recycle.bin/", LITTER, "Windows"),
    ("system volume information/", LITTER, "Windows"),
    ("dfsrprivate/", LITTER, "DFS Replication"),
    ("icon\r", LITTER, "macOS"),
    ("__macosx/", LITTER, "macOS"),
    ("network trash folder/", LITTER, "macOS"),
    ("lost+found/", LITTER, "fsck"),
    # NAS boxes
    ("#recycle/", LITTER, "Synology"),
    ("#snapshot/", LITTER, "Synology"),
    ("@eadir/", LITTER, "Synology"),
    ("@recycle/", LITTER, "QNAP"),
    ("@recently-snapshot/", LITTER, "QNAP"),
    ("~snapshot/", LITTER, "NetApp"),
    # Also AzCopy, DistCp, Unison, NFS, LibreOffice, Hadoop's checksums, and macOS's `._x` and `.DS_Store`.
    (".*", HIDDEN, "many programs"),
    # A bucket's key may have a `.` for a folder, and that hides nothing.
    (".*/", HIDDEN, "many programs", r"\..+"),
)
WORKING_NAMES = tuple(WorkingName(*row) for row in _ROWS)


def _index() -> tuple[set[str], set[str], set[str]]:
    """Every file's form has a plain extension, a plain first character or a plain last one."""
    extensions, starts, ends = set(), set(), set()
    for form in (row.form for row in WORKING_NAMES if row.form[-1] not in "/?"):
        if "*" not in (extension := form.rpartition(".")[2]):
            extensions.add(extension)
        elif form[0] != "*":
            starts.add(form[0])
        else:
            ends.add(form[-1])
    return extensions, starts, ends


_EXTENSIONS, _STARTS, _ENDS = _index()
_CONTROL_ENDS = [row.form.lstrip("*") + "\0" for row in WORKING_NAMES if row.use is CONTROL]


JOB_MARKERS = ("_started_", "_committed_")
JOB_PARTS = "part-"


def may_hold_control_file(paths: list[str]) -> bool:
    """Or a job's marker. One test for a whole page of a listing, as most have none."""
    text = "\0".join([*paths, ""]).lower()
    return any(sign in text for sign in (*_CONTROL_ENDS, *JOB_MARKERS))


def job_of_marker(path: str) -> tuple[tuple[str, str], bool] | None:
    """The folder and id of a Databricks job, and whether this is its commit."""
    found = "ted_" in path and re.fullmatch(r"(?s)(.*/)?_(started|committed)_(\d+)", path)
    return ((found[1] or "", found[3]), found[2] == "committed") if found else None


def job_of_part(path: str) -> tuple[str, str] | None:
    found = "-tid-" in path and re.fullmatch(r"(?s)(.*/)?part-\d+-tid-(\d+)-[^/]*", path)
    return (found[1] or "", found[2]) if found else None


def may_be_working(relative: str) -> bool:
    """False for nearly all ordinary paths, at a fraction of the cost of `working_names`."""
    if "/" in relative:
        folder, _, relative = relative.rpartition("/")
        if _of_folders(folder):
            return True
    return relative[:1] in _STARTS or _is_suspect(relative.rpartition(".")[2])


@lru_cache(maxsize=1024)
def _is_suspect(extension: str) -> bool:
    lower = extension.lower()
    return lower in _EXTENSIONS or lower[-1:] in _ENDS or (len(lower) == 8 and lower != extension)


def working_names(relative: str) -> tuple[WorkingName, ...]:
    """The rows that a path's folders and name fit, outermost first."""
    folder, _, name = relative.rpartition("/")
    return _of_folders(folder) + _fitting(name)


def has_use(relative: str, *uses: Use) -> bool:
    return may_be_working(relative) and any(row.use in uses for row in working_names(relative))


def real_names(relative: str) -> list[str]:
    """What a temporary file or a control file may stand for: `a.csv`, for `a.csv.1f3a9c2e.partial`."""
    folder, slash, name = relative.rpartition("/")
    name = name.removeprefix(".in.").removeprefix(".")
    shorter = name.rpartition(".")[0].removesuffix("_")
    return [folder + slash + each for each in (name, shorter, shorter.rpartition(".")[0]) if each]


def forms_named(glob: str) -> set[str]:
    """The forms that a pattern spells out, such as `*.tmp` for `in/a?.tmp`."""
    *folders, name = glob.split("/")
    parts = [folder + "/" for folder in folders if folder != "."] + [name]
    return {row.form for part in parts for row in _with_form(part)}


@lru_cache(maxsize=4096)
def is_shut(relative_folder: str) -> bool:
    """Whether listings stay out of this folder, unless a pattern names it. It may end with a slash."""
    return any(row.use in (LITTER, HIDDEN) for row in _of_folders(relative_folder))


SHUT_FORMS = frozenset(row.form for row in WORKING_NAMES if row.form[-1] == "/" and row.use is not TEMPORARY)


@lru_cache(maxsize=4096)
def _of_folders(folder: str) -> tuple[WorkingName, ...]:
    return tuple(row for name in folder.split("/") for row in _fitting(name + "/"))


def _fitting(part: str) -> tuple[WorkingName, ...]:
    name = part.removesuffix("/")
    return tuple(row for row in _with_form(part) if re.fullmatch(row.exactly, name, re.DOTALL))


def _with_form(part: str) -> list[WorkingName]:
    lower = part.lower()
    return [row for text, fits, row in _tests(part.endswith("/")) if text in lower and fits(lower)]


@lru_cache
def _tests(of_folders: bool) -> list[tuple[str, Callable[[str], object], WorkingName]]:
    """Each row with its form's longest plain text, which is quicker to look for, and its whole test."""
    return [
        (max(re.split(r"[*?]", row.form), key=len), re.compile(fnmatch.translate(row.form)).match, row)
        for row in WORKING_NAMES
        if row.form.endswith("/") == of_folders
    ]
