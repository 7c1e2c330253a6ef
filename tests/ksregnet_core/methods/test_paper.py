import numpy as np
import pytest
import torch

from ksregnet.training.cines import read_cines, split, synthetic_phase
from ksregnet_core import Tracker, weights
from ksregnet_core.encoding.finufft_backend import Finufft
from ksregnet_core.encoding.trajectories import golden_angle
from ksregnet_core.errors import InputError
from ksregnet_core.methods import maker
from ksregnet_core.methods.paper.network import VARIANTS, PaperNetwork, Views
from ksregnet_core.motion.warping import Box, Grid
from tests.ksregnet_core.test_tracker import Patient


@pytest.mark.parametrize("kind", ["own", "stars", "koosh"])
def test_the_right_velocity_explains_every_kind_of_spokes(kind, tmp_path):
    patient, network, shift_mm = Patient((3, 27, 22), (6, 7, 8), coils=2), PaperNetwork(3), np.array([0, 7, -8])
    patient.phase, network.velocity.bias.data = 1j, torch.tensor([0.0, -1, 1])
    weights.write(tmp_path / "w", "paper", network.state_dict())
    prior, maps = (torch.from_numpy(x).cfloat() for x in (patient.image(), patient.maps))
    method = maker("paper")(prior, patient.spacing, maps, tmp_path / "w")
    with torch.inference_mode():
        spokes = (patient.spokes(shift, 5, kind) for shift in (shift_mm, 0 * shift_mm))
        right, wrong = (method.fit(np.complex64(kspace), np.float32(at), None) for kspace, at in spokes)
    field = right.deformation.field_mm(Grid(patient.shape, Box.around(patient.shape, patient.spacing)))
    assert np.allclose(field.T, -shift_mm, atol=0.02) and right.misfit < 0.1 * wrong.misfit


@pytest.mark.parametrize("name", VARIANTS)
def test_an_ablation_is_blind_to_what_it_leaves_out_and_to_nothing_else(name):
    torch.manual_seed(0)
    network, views = PaperNetwork(2, name, True), Views(*torch.randn(3, 1, 1, 20, 20, dtype=torch.cfloat))
    velocity = network(views)
    unseen = {key for key in Views._fields if torch.equal(velocity, network(views._replace(**{key: 0 * views.prior})))}
    assert unseen == {"paper-nup": {"undersampled_prior"}, "regnet": {"prior"}}.get(name, set())
    assert (network(Views(*(1j * view for view in views))) - velocity).norm() < 1e-3 * velocity.norm()


@pytest.mark.parametrize("name", VARIANTS)
def test_a_volume_without_weights_is_told_the_command(name):
    with pytest.raises(InputError, match=f"in 3D: make them with `ksregnet train DATA --method {name} --3d"):
        Tracker(np.ones((2, 8, 8)), (5, 5, 5), method=name)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_shipped_weights_beat_no_tracking_on_unseen_hearts(name, data_dir):
    rng, trajectory, wrong = np.random.default_rng(0), golden_angle(range(13), 256), np.zeros(2)
    for cine in split(read_cines([data_dir / "train" / "heart_pairs.npz"]))[1]:
        middle = [cine.images.shape[1] // 2]
        before, after = cine.images[:, middle] * synthetic_phase((1, 256, 256), cine.spacing_mm, rng)
        tracker = Tracker(before, cine.spacing_mm, {"cavity": cine.masks[0][middle]}, method=name)
        frame = tracker.step(Finufft(after.shape).aim(trajectory).forward(after[:, None]), trajectory)
        wrong += [np.sum(mask != cine.masks[1][middle]) for mask in (frame.masks["cavity"], cine.masks[0][middle])]
    assert wrong[0] < 0.95 * wrong[1]
