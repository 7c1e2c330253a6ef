import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data_dir():
    """The public data sets, which are not part of this repository."""
    if not os.environ.get("KSREGNET_DATA"):
        pytest.skip("KSREGNET_DATA does not name the folder of public data")
    return Path(os.environ["KSREGNET_DATA"])


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda"):
        import torch

        if not torch.cuda.is_available():
            pytest.skip("no CUDA device")
