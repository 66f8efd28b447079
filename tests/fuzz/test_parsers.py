import subprocess
import sys

import pytest

from tests.fuzz.feeding import ROOT

ROUNDS = {"schema": 40, "expressions": 400, "sql": 200, "task": 110, "reports": 60}


@pytest.mark.parametrize("target", ROUNDS)
def test_odd_input_gets_a_result_or_a_clear_error(target):
    command = ["-m", "tests.fuzz.feeding", target, "--seed", "0", "--rounds", str(ROUNDS[target])]
    done = subprocess.run([sys.executable, *command], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
