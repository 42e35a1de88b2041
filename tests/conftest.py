import gc
import os
import sys

import pytest
import torch as th
from hypothesis import settings

from tests.driver import Zoo

gc.set_threshold(50_000)  # as the command line does
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")
os.environ["SDL_VIDEODRIVER"] = os.environ["SDL_AUDIODRIVER"] = "dummy"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"


def pytest_collection_finish():
    gc.freeze()  # the imported libraries have millions of objects, which the collector would walk again and again


@pytest.fixture(autouse=True)
def _one_seeded_thread():
    th.set_num_threads(1)
    th.manual_seed(0)


@pytest.fixture
def zoo(tmp_path, monkeypatch):
    """The command line, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())  # a command adds its folder
    monkeypatch.setenv("SB3_ZOO_CACHE", str(tmp_path / "cache"))
    return Zoo()
