"""OpenMP's own account of its settings, in a process that starts as a command or a stage does."""

import os
import re
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="torch has GNU's OpenMP on Linux alone")


@pytest.mark.parametrize(
    ("given", "spins"),
    [({"OMP_NUM_THREADS": "2"}, "1000"), ({"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"}, "0")],
)
def test_waiting_threads_soon_sleep_and_a_users_settings_win(given, spins):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import headwise.stages, torch"]
    said = subprocess.run(command, env=plain | given | {"OMP_DISPLAY_ENV": "VERBOSE"}, capture_output=True, text=True)
    shown = dict(re.findall(r"(\w+) = '(.*)'", said.stderr))
    assert (shown["GOMP_SPINCOUNT"], shown["OMP_NUM_THREADS"]) == (spins, given["OMP_NUM_THREADS"])
