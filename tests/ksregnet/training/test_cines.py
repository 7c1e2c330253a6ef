import nibabel
import numpy as np
import pytest

from ksregnet.training.cines import phantom_breath, phantom_cine, read_cines, split, synthetic_phase
from ksregnet_core.errors import InputError
from tests.ksregnet_core.formats.test_dicom import STORED, save_cine
from tests.simulators.ocmr_like import write_ocmr
from tests.support.sliding_cines import sliding, write_pairs


def test_a_folder_of_every_kind_gives_each_cine_once(tmp_path):
    images, masks = sliding(0, slices=2)
    np.savez(tmp_path / "a", images=images, spacing_mm=[8, 2, 3], ed_mask=masks[0], es_mask=masks[2], es_phase=2)
    nibabel.save(nibabel.Nifti1Image(images.T, np.diag([3, 2, 8, 1])), tmp_path / "b.nii.gz")
    write_ocmr(tmp_path / "c.h5", images, (8, 2, 2))
    (tmp_path / "site").mkdir()
    save_cine(tmp_path / "site" / "d")
    for stray in ("notes.txt", "._a.npz"):
        (tmp_path / stray).write_text("not a cine")

    arrays, nifti, ocmr, dicom = cines = read_cines([tmp_path])
    assert [cine.subject for cine in cines] == [*"abcd"]
    for cine in (arrays, nifti):
        assert np.allclose(cine.images, images) and np.allclose(cine.spacing_mm, (8, 2, 3))
    assert arrays.masks.keys() == {0, 2} and np.array_equal(arrays.masks[2], masks[2])
    assert ocmr.images.dtype == np.complex64 and np.corrcoef(abs(ocmr.images).ravel(), images.ravel())[0, 1] > 0.98
    assert np.array_equal(dicom.images, 2.0 * STORED - 5)


def test_the_split_keeps_subjects_whole(tmp_path):
    cines = read_cines([write_pairs(tmp_path / "pairs.npz", subjects=8)])
    assert [cine.subject for cine in split(cines)[1]] == ["SECRET-06"]
    kept, left = split(cines, ["SECRET-01"])
    assert len(kept) == 7 and [cine.subject for cine in left] == ["SECRET-01"]
    with pytest.raises(InputError, match="no subject 'nobody'"):
        split(cines, ["nobody"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"images": np.ones((2, 8, 8))}, r"not \(phase, z, y, x\)"),
        ({"images": np.full((2, 1, 8, 8), np.nan)}, "not finite"),
        ({"spacing_mm": [2, 2]}, "three positive numbers"),
        ({"ed_mask": np.ones((1, 4, 4))}, "masks that do not fit"),
    ],
)
def test_a_bad_cine_is_named(tmp_path, change, words):
    np.savez(tmp_path / "bad", **{"images": np.ones((2, 1, 8, 8)), "spacing_mm": [8, 2, 2]} | change)
    with pytest.raises(InputError, match=rf"bad\.npz .*{words}"):
        read_cines([tmp_path])


def test_synthetic_phase_is_as_smooth_in_millimetres_on_any_grid():
    fine, coarse = (synthetic_phase((1, 64 // n, 64 // n), (8, 5 * n, 5 * n), np.random.default_rng(0)) for n in (1, 2))
    assert np.allclose(abs(fine), 1) and np.allclose(fine[:, ::2, ::2], coarse, atol=1e-5)
    steepest = 4 * 0.5 * 2 * np.pi / 400  # radians a millimetre, of four waves of 400 mm
    assert 0.1 * steepest < abs(np.angle(fine[..., 1:] / fine[..., :-1])).max() / 5 < steepest


def test_the_phantoms_masks_breathe():
    rows = [np.argwhere(mask)[:, 1].mean() for mask in phantom_cine(101, *phantom_breath(101)).masks.values()]
    assert 2 * np.ptp(rows) > 8  # millimetres
