import atexit
import os
import sys
import warnings
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

UNTIMED = {"deadline": None, "suppress_health_check": [HealthCheck.too_slow]}
settings.register_profile("seeded", derandomize=True, max_examples=30, database=None, **UNTIMED)
settings.load_profile("seeded")
# Seeded or not, Hypothesis also draws the constants of whichever of our modules earlier tests have imported.
pytest.MonkeyPatch().setattr(providers, "is_local_module_file", lambda path: False)


@atexit.register
def forget_that_warnings_are_errors():
    """As Python ends, it goes by the filters that the last warning met. ITK then warns, and crashes on an error."""
    with warnings.catch_warnings(action="ignore"):
        warnings.warn("the last", stacklevel=1)


@pytest.fixture(autouse=True)
def torch_as_new():
    """No test inherits another's random numbers, or the precision that training sets."""
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
        torch.set_float32_matmul_precision("highest")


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
