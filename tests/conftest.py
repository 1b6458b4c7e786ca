import gc
import itertools
import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick", max_examples=50, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.register_profile("thorough", settings.get_profile("quick"), derandomize=False, max_examples=3000)
settings.load_profile("quick")
# The tests keep every core busy already.
os.environ.setdefault("GRAPHFLOW_DISABLE", "forks")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# What numba keeps of each codelet adds up to millions of objects, and a full collection then takes seconds. So that is
# done only every few hundred tests.
gc.set_threshold(10_000, 10, 10**9)
_finished = itertools.count(1)


def pytest_runtest_logfinish():
    if next(_finished) % 400 == 0:
        gc.collect()


@pytest.fixture
def shared():
    """The folder of real matrices and format test files, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("../shared is absent")
    return folder
