"""The code of release 0.1.0, from the repository's history."""

import subprocess
from pathlib import Path

from dev.harness.airflow_home import ROOT
from dev.harness.missing import need

RELEASE = "895a98c"


def unpack_release(parent: Path) -> Path:
    """First on the path, it stands in for this code. The entry points that it uses are the same."""
    folder = parent / "released"
    folder.mkdir()
    archive = subprocess.run(
        ["git", "archive", RELEASE, "airflow_file_events"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        need(f"the commit {RELEASE}", "git fetch --unshallow")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder
