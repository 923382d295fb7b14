import subprocess
import sys
from pathlib import Path

import pytest

from airflow_file_events.model.errors import PassingFault
from tests.fuzz.parsers import PARSERS


@pytest.mark.slow
def test_every_parser_answers_or_refuses_damaged_input():
    command = [sys.executable, "-m", "tests.fuzz", "1", "300"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("name", ["GCS listings", "Graph listings"])
@pytest.mark.parametrize(
    "text",
    ['{"unknown": ' + "[" * 20_000, '{"nextPageToken": "\udcff", "value": [{"id": "\udcff"'],
    ids=["deep", "not UTF-8"],
)
def test_a_garbled_listing_is_tried_again(name, text):
    parse, *_ = PARSERS[name]
    with pytest.raises(PassingFault, match="in/"):
        parse(text)
