"""A frame's spokes in, the deformation of the prior out."""

from collections.abc import Iterator
from functools import cache, partial

import numpy as np

from gadgets.gadget import Gadget
from gadgets.messages import Gridded, Motion
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import RegistrationSettings

REHEARSAL_SIDE, REHEARSAL_SPOKES = 32, 5


class KSRegNetRegistration(Gadget):
    """`Gridded` -> `Motion`, against the `Prior` that went by."""

    name = "ksregnet_registration"
    settings_type = RegistrationSettings
    follows = "inverse_nufft"

    def __init__(self, settings: RegistrationSettings) -> None:
        super().__init__(settings)
        self._make = _rehearsed(settings)

    def process(self, message: object) -> Iterator[object]:
        if isinstance(message, Prior):
            self._registration = self._make(message.image, message.geometry.spacing_mm, message.coil_maps)
        elif isinstance(message, Gridded):
            message = Motion(self._registration.step(message.kspace, message.trajectory, message.timing.due_s), message)
        yield message


@cache
def _rehearsed(settings: RegistrationSettings) -> partial:
    """Makes a `Registration`. After one tiny frame now, imports, weights and device are ready, or refused."""
    from ksregnet_core.registration import Registration

    make = partial(Registration, method=settings.method, device=settings.device, weights=settings.weights)
    try:
        _rehearse(make, slices=1)
    except InputError as refusal:
        try:
            _rehearse(make, slices=2)  # the weights may be for volumes alone
        except InputError:
            raise refusal from None
    return make


def _rehearse(make: partial, slices: int) -> None:
    trajectory = golden_angle(np.arange(REHEARSAL_SPOKES), REHEARSAL_SIDE)
    prior = np.ones((slices, REHEARSAL_SIDE, REHEARSAL_SIDE), np.complex64)
    make(prior, (3.0, 3.0, 3.0)).step(np.ones((slices, 1, *trajectory.shape[:2]), np.complex64), trajectory)
