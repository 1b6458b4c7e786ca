import os
import subprocess
import sys
from pathlib import Path

import pytest


def fuzzed(script, *arguments):
    """How many cases were taken, and how many refused."""
    command = [sys.executable, Path(__file__).with_name(script), *map(str, arguments)]
    # OpenBLAS reserves memory for each core, which would count against the cap.
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    return map(int, done.stdout.split())


def test_a_mutated_file_is_read_rightly_or_refused():
    assert min(fuzzed("fuzz_readers.py", 600)) > 20


@pytest.mark.parametrize(
    ("kind", "cases"),
    [
        ("target", 130),
        *(
            pytest.param(kind, cases, marks=pytest.mark.slow)
            for kind, cases in [("sweep", 200), ("solve", 100), ("gpt2", 40), ("model", 18)]
        ),
    ],
)
def test_a_command_runs_on_mutated_input_or_says_why_not(kind, cases):
    if kind in ("gpt2", "model"):
        pytest.importorskip("transformers")
    assert min(fuzzed("fuzz_commands.py", cases, kind)) > 1
