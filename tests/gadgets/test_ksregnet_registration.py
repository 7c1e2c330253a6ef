import numpy as np
import pytest

from gadgets.ksregnet_registration import KSRegNetRegistration
from gadgets.messages import Gridded
from ksregnet_core import weights
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Geometry
from ksregnet_core.methods.paper.network import PaperNetwork
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import RegistrationSettings
from ksregnet_core.stream.spokes import Timing


def prior_of(slices):
    geometry = Geometry((slices, 16, 16), (5, 5, 5))
    return Prior(np.ones(geometry.shape, np.complex64), None, np.eye(1), 0, geometry, (slice(None),) * 3)


def test_weights_for_volumes_alone_are_taken_for_a_volume_and_refused_for_a_slice(tmp_path):
    weights.write(tmp_path / "w", "paper", PaperNetwork(3).state_dict())
    gadget, prior = KSRegNetRegistration(RegistrationSettings(method="paper", weights=tmp_path / "w")), prior_of(3)
    kspace = np.zeros((3, 1, 5, 16), np.complex64)
    kspace[..., 8] = 16**2
    list(gadget.process(prior))
    (motion,) = gadget.process(Gridded(kspace, golden_angle(range(5), 16), Timing(0, 0, 0, 0), prior))
    assert motion.estimate.deformation.field.shape == (1, 3, 3, 16, 16)
    with pytest.raises(InputError, match="is not for 2D"):
        list(gadget.process(prior_of(1)))


def test_weights_that_fit_nothing_are_refused_before_the_scan(tmp_path):
    weights.write(tmp_path / "w", "paper", PaperNetwork(2, "regnet").state_dict())
    with pytest.raises(InputError, match="does not fit the paper method's network"):
        KSRegNetRegistration(RegistrationSettings(method="paper", weights=tmp_path / "w"))
