import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from sb3_ablation.training.local import LocalWorkers

torch.set_num_threads(1)
os.environ["LOKY_MAX_CPU_COUNT"] = "1"  # one worker unless a test asks for more, since each imports torch
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty current folder whose name has a space and a letter outside ASCII."""
    folder = tmp_path / "my wörk"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", list(sys.path))
    return folder


@pytest.fixture
def outside_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the study's and the zoo's raw data are not beside the checkout, in ../shared/data")
    return folder


@pytest.fixture
def in_this_process(monkeypatch):
    """Jobs run here, which saves each test the seconds that a worker takes to start."""
    monkeypatch.setattr(LocalWorkers, "grow_to", lambda *_: None)
    monkeypatch.setattr(LocalWorkers, "map", lambda _, function, jobs: ((job, function(job)) for job in jobs))
