"""No argument can crash the interpreter, or hang it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.cases import GROUPS

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


@pytest.mark.parametrize("group", GROUPS)
def test_junk_raises_or_is_harmless(group):
    done = subprocess.run(
        [sys.executable, "-m", "fuzz", group],
        cwd=Path(__file__).parent,
        env=os.environ | {"OMP_NUM_THREADS": "2"},  # Each thread's stack counts against the cap.
        capture_output=True,
        text=True,
    )
    cases = done.stdout.splitlines()
    assert done.returncode == 0, f"{cases[-1:]}\n{done.stderr[:4000]}"
    assert {case.split()[-1] for case in cases} == {"returned", "raised"}
