import os
import subprocess
import sys
from pathlib import Path


def test_a_mutated_file_is_read_rightly_or_refused():
    command = [sys.executable, Path(__file__).with_name("fuzz_readers.py"), "600"]
    # OpenBLAS reserves memory for each core, which would count against the cap.
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    assert done.returncode == 0, done.stderr
    assert min(map(int, done.stdout.split())) > 20
