"""One node for each gadget, joined by the wire codec, against the whole chain."""

import json
import time
from dataclasses import replace
from functools import cache

import ismrmrd
import numpy as np
import pytest
from scipy.ndimage import map_coordinates

from gadgets.messages import Pictures, Series, Tracked
from ksregnet_core.errors import InputError
from ksregnet_core.formats import wire
from ksregnet_core.formats.images import image_geometry, with_meta
from ksregnet_core.formats.messages import Acquisition, Close, Header, Image
from ksregnet_core.formats.prior_file import SavedPrior
from ksregnet_core.formats.streamed import saved_prior_image
from ksregnet_core.prior.model import Prior
from ksregnet_core.stream.spokes import Timing
from pipelines.chain import Chain, flow
from pipelines.hosts.backlog import Backlog
from pipelines.installation.install import filled_in
from pipelines.loader import SHIPPED, load_pipeline, parse_node
from pipelines.plain_mrd import parts
from pipelines.plain_mrd.relays import Pack, Unpack, relayed
from tests.support.node_scans import COUNTS, PAGE, node_configs, scan

SETTINGS = COUNTS | {"extra_images": "undersampled,field,coil_maps", "contours_fit": True}


def configs(name):
    return node_configs(filled_in(SHIPPED / name, SETTINGS))


def through(config, messages):
    """What a node puts out, with its pictures made and its MRD sent over the wire."""
    pipeline, part = parse_node(config, "node", SHIPPED)
    gadgets, outputs = relayed(Chain(pipeline), part).gadgets, []
    for output in (output for message in messages for output in flow(gadgets, message)):
        made = output.render() if isinstance(output, Pictures) else [output]
        outputs += [wire.decode(wire.encode(each)) if isinstance(each, wire.Message) else each for each in made]
    return outputs


def through_all(nodes, messages):
    legs = [messages]
    for config in nodes:
        legs.append(through(config, legs[-1]))
    return legs


@cache
def legs_of(kind):
    return through_all(configs(f"ksregnet_{2 if kind == 'slice' else 3}d_nodes.xml"), scan(kind)[1])


def of(kind, messages):
    return [message for message in messages if isinstance(message, kind)]


def named(field, messages):
    return [image for image in of(Image, messages) if image.meta.get("part") == field]


def assert_same(ours, theirs):
    """But for the beam, which goes by the wall clock."""
    for a, b in zip(of(Image, ours), of(Image, theirs), strict=True):
        clockless = [image.meta | {"beam": "", "ImageComments": "", "hold_reason": ""} for image in (a, b)]
        assert clockless[0] == clockless[1]
        a.head.attribute_string_len = b.head.attribute_string_len
        assert bytes(a.head) == bytes(b.head)
        np.testing.assert_array_equal(a.data, b.data)
    for a, b in zip(of(Tracked, ours), of(Tracked, theirs), strict=True):
        assert (replace(a.timing, arrived_s=0), a.reason) == (replace(b.timing, arrived_s=0), b.reason)
        np.testing.assert_equal((a.centres, a.masks), (b.centres, dict(b.masks)))


@pytest.mark.parametrize("kind", ["slice", "stack", "stars"])
def test_five_nodes_give_what_one_gives_to_the_bit(kind):
    phantom, messages = scan(kind)
    (whole,) = configs(f"ksregnet_{2 if kind == 'slice' else 3}d.xml")
    *between, last = legs_of(kind)
    assert_same(last, through(whole, messages))
    assert len(of(Tracked, last)) == phantom.sampler.frames > 2
    assert {image.head.image_series_index for image in of(Image, last)} == set(range(6))
    assert all(isinstance(message, Header | Acquisition | Image | Close) for leg in between for message in leg)


def test_the_gate_decides_alike_when_the_clock_is_left_out(monkeypatch):
    monkeypatch.setattr(Timing, "scan_time_s", lambda timing, _: timing.end_s)
    wide = SETTINGS | {"gate_margin_mm": 30}
    nodes, (whole,) = (node_configs(filled_in(SHIPPED / f"ksregnet_2d{form}.xml", wide)) for form in ("_nodes", ""))
    ours, theirs = through(nodes[-1], legs_of("slice")[-2]), through(whole, scan("slice")[1])
    assert [each.beam for each in of(Tracked, ours)] == [each.beam for each in of(Tracked, theirs)]
    assert [image.meta for image in of(Image, ours)] == [image.meta for image in of(Image, theirs)]
    assert "1" in [image.meta.get("beam") for image in of(Image, ours)]


def test_a_saved_prior_crosses_from_the_first_node():
    header, contours, *rest = scan("slice")[1]
    accumulator, nufft = Chain(load_pipeline("ksregnet_2d.xml").overridden(COUNTS)).gadgets[:2]
    (prior,) = of(Prior, [out for each in (header, *rest) for out in flow([accumulator, nufft], each)])
    messages = [header, saved_prior_image(SavedPrior(prior, accumulator.setup)), contours, *rest]
    ours, theirs = (through_all(configs(f"ksregnet_2d{form}.xml"), messages)[-1] for form in ("_nodes", ""))
    assert_same(ours, theirs)
    assert len(of(Tracked, ours)) == scan("slice")[0].sampler.frames + 78 // 13  # the lead-in is tracked too


def test_samples_that_are_not_numbers_cross_as_an_untrusted_frame():
    *messages, spoke, close = scan("slice")[1]
    spoilt = [*messages, Acquisition(spoke.head, np.full_like(spoke.data, np.inf), spoke.trajectory), close]
    with np.errstate(invalid="ignore"):
        last = of(Tracked, through_all(configs("ksregnet_2d_nodes.xml"), spoilt)[-1])[-1]
    assert (last.trusted, last.beam, last.reason) == (False, False, "the samples are not finite")


def test_the_parts_mean_what_plain_mrd_means():
    phantom, _ = scan("stack")
    spokes = of(Acquisition, legs_of("stack")[1])
    ends = [n + 1 for n, spoke in enumerate(spokes) if spoke.head.is_flag_set(ismrmrd.ACQ_LAST_IN_REPETITION)]
    assert ends == [4 * (78 + 13 * frame) for frame in range(phantom.sampler.frames + 1)]
    assert [spoke.head.idx.slice for spoke in spokes[-52::13]] == [0, 1, 2, 3]
    assert abs(spokes[0].trajectory[spokes[0].head.center_sample]).max() < 1e-6

    (planned,) = named("Plan.masks", legs_of("stack")[4])
    centres = [
        (grid.affine @ [*np.argwhere(mask).mean(0), 1])[:3]
        for grid, mask in ((image_geometry(planned), planned.data[0]), (phantom.geometry, phantom.mask()))
    ]
    np.testing.assert_allclose(*centres, atol=1e-3)


def test_the_field_between_nodes_is_in_the_units_and_place_that_the_docs_give():
    coarse = named("Deformation.field", legs_of("slice")[3])[-1]
    fine = [image for image in of(Image, legs_of("slice")[-1]) if image.head.image_series_index == Series.FIELD][-1]
    grid, voxels = image_geometry(coarse), np.argwhere(np.ones((1, 20, 20))) + np.array([0, 14, 14])
    at = np.linalg.solve(grid.affine, image_geometry(fine).affine @ np.c_[voxels, np.ones(400)].T)[1:3]
    halves = np.array(coarse.head.field_of_view)[1::-1, None] / 2
    in_lps = grid.axes[:, 1:] @ (halves * [map_coordinates(channel[0], at, order=1) for channel in coarse.data])
    assert abs(in_lps).max() > 0.5
    np.testing.assert_allclose(in_lps, fine.data[:, *voxels.T], atol=0.01)


def test_what_another_node_changes_or_adds_gets_through():
    leg = list(legs_of("slice")[3])
    (prior,) = named("Prior.image", leg)
    copy = wire.decode(wire.encode(prior))
    copy.head.image_series_index = 100
    leg[leg.index(prior) : leg.index(prior) + 1] = [copy, Image(prior.head, 2 * prior.data, prior.attributes)]
    images = of(Image, through_all(configs("ksregnet_2d_nodes.xml")[3:], leg)[-1])
    np.testing.assert_allclose(images[0].data, 2 * of(Image, legs_of("slice")[-1])[0].data)
    assert [image.head.image_series_index for image in images].count(100) == 1


@pytest.mark.parametrize(
    ("kind", "words"), [(Acquisition, "12 acquisitions came where 13 were sent"), (Image, "series 3 is missing")]
)
def test_a_missing_part_is_an_error(kind, words):
    leg = list(legs_of("slice")[2])
    leg.remove(of(kind, leg)[-2])
    with pytest.raises(InputError, match=f"Gridded did not come whole.*{words}"):
        through(configs("ksregnet_2d_nodes.xml")[2], leg)


def test_nodes_in_the_wrong_order_or_with_no_part_are_an_error():
    nodes, (header, *_, close) = configs("ksregnet_2d_nodes.xml"), scan("slice")[1]
    with pytest.raises(InputError, match="gate needs contour_propagation before it"):
        through(nodes[4], legs_of("slice")[1])
    with pytest.raises(InputError, match="nothing reached the last node"):
        through(nodes[4], [header, close])


@pytest.mark.parametrize(("own", "used"), [("", "keep"), ('<property name="late_frames" value="skip"/>', "skip")])
def test_a_later_node_keeps_frames_when_the_first_does_unless_it_is_told_otherwise(own, used):
    pipeline, part = parse_node(
        f'<configuration part="last">{own}<gadget name="gate"/></configuration>'.encode(), "", SHIPPED
    )
    chain = relayed(Chain(pipeline), part)
    Backlog(chain)
    (note,) = Pack([], False, {"late_frames": "keep"}).process(Timing(0, 1.0, 2.0, 0.0))
    assert isinstance(next(flow(chain.gadgets, note)), Timing)
    assert chain.host_facts["late_frames"] == used


def crossed(message, **meta):
    (note,) = Pack([], False, {"late_frames": "keep"}).process(message)
    return next(Unpack([], True, {}).process(with_meta(note, meta)))


def test_a_note_can_name_only_our_messages_in_our_format():
    timing = Timing(0, 1.0, 2.0, time.monotonic())
    with pytest.raises(InputError, match="there is no message Fraction"):
        crossed(timing, fields=json.dumps(["record", "fractions", "Fraction", {}, None]))
    with pytest.raises(InputError, match="use one release for all"):
        crossed(timing, format="ksregnet-nodes-2")
    with pytest.raises(InputError, match="Exception cannot pass from one node to the next"):
        crossed(Exception())


@pytest.mark.parametrize("skew_s", [-100, 100])
def test_a_frame_never_looks_younger_on_another_machine(skew_s, monkeypatch):
    (note,) = Pack([], False, {"late_frames": "keep"}).process(Timing(0, 1.0, 2.0, time.monotonic() - 7))
    wall, monotonic = time.time, time.monotonic
    monkeypatch.setattr(time, "time", lambda: wall() + skew_s)
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 1e6)
    (timing,) = Unpack([], True, {}).process(note)
    assert 7 < time.monotonic() - timing.arrived_s < 1000


def test_the_docs_give_the_mark():
    assert f"`user_int[{parts.MARK_AT}]` set to {parts.MARK}" in PAGE.read_text()
