import numpy as np
import pytest

from ksregnet.exports.prior import export_prior
from ksregnet_core.errors import InputError
from tests.scans.scanner import Scan

COUNT_FOR_MAXIMUM = {"slice": (0, 1, 0)}


def test_a_scan_that_ends_with_its_lead_in_gives_its_prior_though_the_header_promises_another_slice(tmp_path):
    images = []
    for name, limits in {"clean": None, "promising": COUNT_FOR_MAXIMUM}.items():
        path = Scan(after=0, limits=limits).write(tmp_path / f"{name}.h5")
        images.append(export_prior(str(path), tmp_path / name, {"prior_spokes": 36}).image)
    np.testing.assert_array_equal(*images)
    with pytest.raises(InputError, match="36 spokes end within the lead-in"):
        export_prior(str(path), tmp_path / "short", {"prior_spokes": 37})
