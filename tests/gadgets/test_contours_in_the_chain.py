"""From planning contours, a saved prior or the stream to positions and the plan, on the breathing phantom."""

import csv
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from skimage.draw import polygon2mask
from typer.testing import CliRunner

from gadgets.messages import Pictures, Plan, Series, Tracked
from ksregnet.cli import app
from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.contours import place_contours, read_contours
from ksregnet_core.formats.header import header_xml
from ksregnet_core.formats.messages import Acquisition, Close, Header
from ksregnet_core.formats.mrd_file import read_images
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.prior_file import load_prior
from ksregnet_core.formats.streamed import contours_image, saved_prior_image
from ksregnet_core.formats.zeromq import ScannerEnd, StreamBroken
from ksregnet_core.metrics import centre_mm
from pipelines.chain import Chain, flow
from pipelines.loader import load_pipeline
from pipelines.sinks.run_folder import read_record
from simulators.messages import scan_header, scan_messages
from simulators.phantom import PhantomScan
from simulators.scan import NOISE_READOUTS
from simulators.scanner import publish

INHALE_MM, LEAD_IN, FRAMES = 15, 403, 32
FIRST_SPOKE = 1 + NOISE_READOUTS


@pytest.fixture(scope="module")
def phantom():
    """It holds its breath at inhale for the lead-in, and then breathes out."""
    scan = PhantomScan(matrix=128, coils=2, duration=FRAMES * 13 * 2.8e-3 - 1e-6)
    scan.planned, scan.planning = scan.mask(), abs(scan.image()) ** 0.5  # at exhale, in another contrast
    scan.mask = lambda: scan.planned
    start_s = scan.sampler.lead_in_s
    scan.body.breath_mm = lambda times_s: np.interp(times_s, [start_s, start_s + 0.9], [INHALE_MM, 0])
    return scan


@pytest.fixture(scope="module")
def scan(phantom):
    header = Header(header_xml(replace(scan_header(phantom), frame_of_reference="1.2.840.99")))
    return [header, *[message for _, message in scan_messages(phantom)][1:]]


@pytest.fixture(scope="module")
def later(scan):
    """A scan with no lead-in and three frames."""
    return [*scan[:FIRST_SPOKE], *scan[FIRST_SPOKE + LEAD_IN :][: 3 * 13], Close()]


@pytest.fixture(scope="module")
def folder(phantom, scan, tmp_path_factory):
    folder = tmp_path_factory.mktemp("contours")
    write_scan(folder / "scan.h5", scan)
    write_nifti(folder / "gtv.nii", phantom.planned, phantom.geometry)
    write_nifti(folder / "planning.nii", phantom.planning, phantom.geometry)
    assert "not gated" in command("prior", folder / "scan.h5", "--out", folder / "prior")
    return folder


@pytest.fixture(scope="module")
def run(folder):
    planned = "--contours", folder / "gtv.nii", "--planning-image", folder / "planning.nii"
    command("track", folder / "scan.h5", *planned, "--no-report", "--out", folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def at_inhale(phantom):
    return phantom.body.tumour(0) > 0.5


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def outputs(scan, **settings):
    """The plan, and then lists of each frame's `Tracked` and `Pictures`."""
    chain = Chain(load_pipeline("ksregnet_2d.xml").overridden(settings))
    found = [output for message in scan for output in flow(chain.gadgets, message)]
    (plan,), tracked, pictures = ([x for x in found if isinstance(x, kind)] for kind in (Plan, Tracked, Pictures))
    return plan, tracked, pictures[1:]


def with_images(scan, *images):
    return [scan[0], *(wire.decode(wire.encode(image)) for image in images), *scan[1:]]


def centre(mask, grid):
    return grid.to_lps(centre_mm(mask, grid.spacing_mm))


def draw_rtstruct(series, path, corners):
    """As a planning system would, from the tags of the DICOM series alone."""
    image = pydicom.dcmread(next(series.glob("MR*")))

    def item(**values):
        dataset = pydicom.Dataset()
        dataset.update(values)
        return dataset

    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=image.SeriesInstanceUID)])
    frame = item(FrameOfReferenceUID=image.FrameOfReferenceUID, RTReferencedStudySequence=[study])
    points = highdicom.spatial.PixelToReferenceTransformer.for_image(image)(np.array(corners))
    outline = item(ContourGeometricType="CLOSED_PLANAR", ContourData=points.round(3).ravel().tolist())
    names = {1: "Läsion, links", 2: "other one"}
    item(
        SpecificCharacterSet="ISO_IR 192",
        ReferencedFrameOfReferenceSequence=[frame],
        StructureSetROISequence=[item(ROINumber=number, ROIName=name) for number, name in names.items()],
        ROIContourSequence=[item(ReferencedROINumber=number, ContourSequence=[outline]) for number in names],
    ).save_as(path, implicit_vr=True)
    return points.mean(0)


def test_contours_planned_at_exhale_are_right_to_1_mm_after_a_lead_in_at_inhale(phantom, run):
    with (run / "track.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    found = np.array([[float(row[f"{axis}_mm"]) for axis in "xyz"] for row in rows])
    planned, facts = centre(phantom.planned, phantom.geometry), read_record(run)["scan"]
    assert len(rows) == FRAMES
    assert np.linalg.norm(found - phantom.truth(phantom.sampler.frame_times_s), axis=1).max() < 1
    assert np.linalg.norm(facts["prior_centres_mm"]["gtv"] - planned) > INHALE_MM - 2
    np.testing.assert_allclose(facts["planned_centres_mm"]["gtv"], planned, atol=0.01)
    assert facts["contour_holds"] == {}


def test_the_beam_comes_on_at_exhale_where_it_was_planned_and_the_images_say_so(phantom, scan, folder, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 0.0)  # so that no frame is stale on a busy machine
    _, tracked, pictures = outputs(scan, contours=folder / "gtv.nii", planning_image=folder / "planning.nii")
    breath_mm, beam = phantom.body.breath_mm(phantom.sampler.frame_times_s), np.array([each.beam for each in tracked])
    assert not beam[breath_mm > 7].any()
    assert beam[breath_mm < 2].all()
    said = [(image.meta["beam"], image.meta["ImageComments"]) for at in (0, -1) for image in pictures[at].render()]
    assert said == [("0", "BEAM HOLD, IN-PLANE ONLY")] * 2 + [("1", "BEAM ON, IN-PLANE ONLY")] * 2
    assert not any(each.beam for each in outputs(scan, contours=folder / "gtv.nii")[1])


def test_the_plan_stays_where_it_was_planned_and_holds_if_the_images_do_not_match(phantom, later, folder, tmp_path):
    noise = np.random.default_rng(0).random(phantom.geometry.shape)
    write_nifti(tmp_path / "noise.nii", noise, phantom.geometry)
    settings = {"prior": folder / "prior/prior.h5", "contours": folder / "gtv.nii", "contours_fit": True}
    plan, tracked, _ = outputs(later, planning_image=folder / "planning.nii", **settings)
    planned = centre(phantom.planned, phantom.geometry)
    np.testing.assert_allclose(centre(plan.masks["gtv"], plan.geometry), planned, atol=0.01)
    assert np.linalg.norm(centre(tracked[0].masks["gtv"], plan.geometry) - planned) > INHALE_MM - 2
    assert "cannot be carried" in outputs(later, planning_image=tmp_path / "noise.nii", **settings)[0].holds["gtv"]


def test_an_rtstruct_drawn_on_the_exported_prior_is_not_held_and_on_any_other_it_is(scan, later, folder, tmp_path):
    drawn = draw_rtstruct(folder / "prior/dicom", tmp_path / "RS.dcm", [[40, 60], [48, 60], [48, 66], [40, 66]])
    settings = {"contours": tmp_path / "RS.dcm", "structures": ' "la\u0308sion,\xa0links" '}
    plan, tracked, _ = outputs(later, prior=folder / "prior/prior.h5", **settings)
    assert plan.holds == {"Läsion, links": ""}
    assert np.linalg.norm(tracked[0].centres["Läsion, links"] - drawn) < 1
    assert (
        "not known to be drawn on this prior" in outputs(scan, prior_spokes=300, **settings)[0].holds["Läsion, links"]
    )
    elsewhere = Header(scan[0].xml.replace(b"1.2.840.99", b"1.2.840.98"))
    with pytest.raises(InputError, match="another frame of reference"):
        outputs([elsewhere, *scan[1:]], prior_spokes=300, **settings)


def test_a_mask_or_sphere_is_held_until_the_user_says_where_it_was_drawn(phantom, later, folder, at_inhale, tmp_path):
    write_nifti(tmp_path / "gtv.nii", at_inhale, phantom.geometry)  # on the very grid of the exported prior
    point = centre(at_inhale, phantom.geometry)
    sphere = ", ".join(map(str, [*point, 9]))
    settings = {"prior": folder / "prior/prior.h5", "contours": tmp_path / "gtv.nii", "sphere": sphere}
    plan, tracked, _ = outputs(later, **settings)
    assert ["--contours-fit" in plan.holds[name] for name in ("gtv", "sphere")] == [True, True]
    assert np.linalg.norm(tracked[0].centres["sphere"] - point) < 1
    for statement in ({"contours_fit": "True"}, {"planning_image": folder / "prior/prior.nii.gz"}):
        plan, again, _ = outputs(later, **settings, **statement)
        assert plan.holds == {"gtv": "", "sphere": ""}
        np.testing.assert_array_equal(again[0].centres["gtv"], tracked[0].centres["gtv"])


def test_a_saved_prior_and_contours_in_the_stream_give_what_a_lead_in_gives(phantom, scan, later, folder, at_inhale):
    saved = load_prior(folder / "prior/prior.h5")
    masks = {"=<b>": at_inhale, "rim": np.roll(at_inhale, 3, 2)}
    sent = saved_prior_image(saved), contours_image(masks, phantom.geometry, saved.id)
    plan, tracked, _ = outputs(with_images(later, *sent), structures="=<b>")
    other_plan, with_lead_in, _ = outputs(with_images(scan, contours_image(masks, phantom.geometry)))
    assert plan.holds == {"=<b>": ""}
    assert all(other_plan.holds[name] for name in masks)
    assert [each.timing.frame for each in tracked] == [0, 1, 2]
    for own, other in zip(tracked, with_lead_in, strict=False):
        np.testing.assert_allclose(own.centres["=<b>"], other.centres["=<b>"], atol=0.01)


def test_a_saved_prior_that_does_not_fit_is_refused(later, folder):
    def changed(change):
        return [change(each) if isinstance(each, Acquisition) else each for each in later]

    def moved(readout):
        head = type(readout.head).from_buffer_copy(readout.head)
        head.position[0] += 4
        return replace(readout, head=head)

    with pytest.raises(InputError, match=r"moved by 4\.0 mm"):
        outputs(changed(moved), prior=folder / "prior/prior.h5")
    with pytest.raises(InputError, match="it has 2 coils, and the scan 1"):
        outputs(changed(lambda each: replace(each, data=each.data[:1])), prior=folder / "prior/prior.h5")


def test_what_the_stream_brings_twice_late_or_damaged_is_refused(phantom, later, folder, at_inhale):
    prior = saved_prior_image(load_prior(folder / "prior/prior.h5"))
    mask = contours_image({"gtv": at_inhale}, phantom.geometry)
    cases = [
        (with_images(later, prior), {"prior": folder / "prior/prior.h5"}, "has one already"),
        ([*later[:-5], prior], {}, "too late"),
        (with_images(later, replace(prior, data=prior.data * np.nan)), {}, "damaged"),
        ([later[0], replace(prior, data=prior.data[:2])], {}, "damaged"),
        (with_images(later, mask), {"contours": folder / "gtv.nii"}, "both in the stream"),
        (with_images(later, mask, mask), {}, "comes twice"),
        ([*with_images(later, prior)[:-1], mask], {}, "after the prior"),
        ([later[0], replace(mask, data=mask.data.repeat(2, 0))], {}, "must name each"),
        (with_images(later, prior), {"structures": "gtv"}, "no contours to choose"),
        (later, {"sphere": "1,2,3"}, "x, y, z and a radius"),
    ]
    for scan, settings, words in cases:
        with pytest.raises(InputError, match=words):
            outputs(scan, **settings)


def test_images_tell_a_console_their_window_and_outlines(phantom, later, folder, at_inhale):
    ring = at_inhale.copy()
    ring[tuple(np.argwhere(ring).mean(0).round().astype(int))] = False
    sent = with_images(later, contours_image({"g tv": ring}, phantom.geometry))
    _, tracked, pictures = outputs(sent, prior=folder / "prior/prior.h5", contours_fit=True)
    deformed, masks = pictures[0].render()
    meta, drawn = deformed.meta, np.zeros(masks.data.shape[2:], bool)
    for key in ("ROI_1_g_tv_1", "ROI_1_g_tv_2"):
        xy = np.array(meta[key][6:], float).reshape(-1, 2)
        assert (xy[0] == xy[-1]).all()
        drawn ^= polygon2mask(drawn.shape, xy[:, ::-1] - 0.5)
    np.testing.assert_array_equal(drawn, masks.data[0, 0])
    assert float(meta["WindowWidth"]) == pytest.approx(np.percentile(deformed.data, 99.5), rel=0.1)
    assert float(meta["WindowCenter"]) == pytest.approx(float(meta["WindowWidth"]) / 2, rel=1e-4)
    assert tuple(map(float, meta["ImageColumnDir"])) == phantom.geometry.phase_dir
    assert list(map(float, masks.meta["centres_mm"])) == tracked[0].centres["g tv"].tolist()


def test_simpleitk_makes_the_exported_frame_from_the_prior_and_the_field(phantom, later, folder, run):
    command("export", run, "--frame", 12)
    prior, image, field = (sitk.ReadImage(run / "frame-12" / x) for x in ("prior.nii.gz", "image.nii.gz", "field.nrrd"))
    moved = sitk.Resample(prior, sitk.DisplacementFieldTransform(field))
    prior, image, moved = (sitk.GetArrayFromImage(each)[0, 8:-8, 8:-8] for each in (prior, image, moved))
    assert abs(moved - image).max() < 1e-3 * image.max() < 0.01 * abs(prior - image).max()

    (stored,) = read_images(run / "images.h5", Series.MASKS, slice(12, 13))
    for path in ("dicom", "masks/1_gtv.nii.gz"):
        (mask,) = place_contours(read_contours(run / "frame-12" / path), phantom.geometry).values()
        np.testing.assert_array_equal(mask, stored.data[0])
    settings = {"prior": folder / "prior/prior.h5", "contours": run / "frame-12/dicom"}
    assert outputs(later, **settings)[0].holds["gtv"], "a frame's contours were not drawn on the prior"
    assert "another series" in outputs(later, planning_image=folder / "prior/dicom", **settings)[0].holds["gtv"]
    assert not outputs(later, planning_image=run / "frame-12/dicom", **settings)[0].holds["gtv"]


def test_an_export_replaces_nothing_and_a_refused_one_leaves_nothing(folder, run, later, tmp_path):
    shutil.copy(folder / "gtv.nii", tmp_path)
    write_scan(tmp_path / "short.h5", later)
    cases = {
        "already exists": ("export", run, "--frame", 0, "--out", tmp_path),
        "no images of frame 32": ("export", run, "--frame", FRAMES, "--out", tmp_path / "new"),
        "39 spokes end within the lead-in": ("prior", tmp_path / "short.h5", "--out", tmp_path / "new"),
    }
    for words, line in cases.items():
        with pytest.raises(InputError, match=words):
            command(*line)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["gtv.nii", "short.h5"]


def test_the_prior_of_a_live_scan_is_that_of_its_file(scan, folder, tmp_path):
    with ScannerEnd("tcp://127.0.0.1:0") as scanner, ThreadPoolExecutor(1) as pool:
        done = pool.submit(command, "prior", scanner.address, "--out", tmp_path)
        with suppress(StreamBroken):  # it leaves after the lead-in
            publish(((0, message) for message in scan), scanner)
        done.result()
    live, filed = (load_prior(path / "prior.h5").prior.image for path in (tmp_path, folder / "prior"))
    np.testing.assert_allclose(live, filed, atol=1e-4 * abs(filed).max())
