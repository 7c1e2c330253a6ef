from concurrent.futures import ThreadPoolExecutor

import ismrmrd
import numpy as np
import pytest

from ksregnet_core.formats import wire
from ksregnet_core.formats.messages import Acquisition, Close
from ksregnet_core.formats.mrd_writers import write_scan
from ksregnet_core.formats.zeromq import ScannerEnd, TrackerEnd
from simulators import scanner
from simulators.messages import file_messages, scan_messages
from simulators.phantom import PhantomScan
from tests.simulators.exact import exact_spoke, relative_error

TINY = {"matrix": 40, "coils": 2, "prior_spokes": 8, "spokes": 3, "duration": 0.02, "snr": 1e9}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"slices": 3, "gap_mm": 3, "slice_order": "interleaved", "plane": "sagittal"},
        {"slices": 4, "acquisition": "stack-of-stars", "slice_oversampling": 0.5, "partial_fourier": 0.75},
        {"slices": 3, "acquisition": "koosh-ball"},
    ],
    ids=str,
)
def test_a_file_says_where_each_sample_lies_to_another_reader(tmp_path, options):
    scan = PhantomScan(**TINY | options, lead_in="held")
    write_scan(tmp_path / "scan.h5", (message for _, message in scan_messages(scan)))
    with ismrmrd.Dataset(tmp_path / "scan.h5", create_if_needed=False) as file:
        encoding = ismrmrd.xsd.CreateFromDocument(file.read_xml_header()).encoding[0]
        noise, *spokes = (file.read_acquisition(n) for n in range(31, 40))
        last = file.read_acquisition(file.number_of_acquisitions() - 1)
    assert noise.is_flag_set(ismrmrd.ACQ_IS_NOISE_MEASUREMENT) and last.is_flag_set(ismrmrd.ACQ_LAST_IN_MEASUREMENT)
    assert last.scan_counter == 32 + len(scan.sampler)
    ticks = last.acquisition_time_stamp - spokes[0].acquisition_time_stamp
    assert 2.5 * ticks == pytest.approx(2.8 * (len(scan.sampler) - 1), abs=1.25)
    assert (encoding.encodedSpace.fieldOfView_mm.x, encoding.reconSpace.fieldOfView_mm.x) == (768, 384)
    assert encoding.reconSpace.fieldOfView_mm.z == 6 * encoding.reconSpace.matrixSize.z

    grid = scan.subject.geometry
    coil_images = scan.subject.image(0)[:, None] * scan.subject.coils.maps(grid.shape)
    found, exact = [spoke.data for spoke in spokes], []
    for spoke in spokes:
        seen, trajectory = coil_images, spoke.traj
        if limit := encoding.encodingLimits.kspace_encoding_step_2:
            kz = (spoke.idx.kspace_encode_step_2 - limit.center) / encoding.encodedSpace.matrixSize.z
            trajectory = np.pad(trajectory, [(0, 0), (0, 1)], constant_values=kz)
        elif trajectory.shape[1] == 2:
            z = grid.from_lps(spoke.position[:])[0] / grid.spacing_mm[0]
            assert z == pytest.approx(round(z), abs=1e-4)
            seen = coil_images[round(z), None]
        exact.append(exact_spoke(seen, trajectory))
    assert relative_error(np.array(found), np.array(exact)) < 0.004


def test_a_file_is_replayed_over_zeromq_unchanged_at_its_time_stamps(tmp_path):
    timed = list(scan_messages(PhantomScan(**TINY)))
    timed[1][1].head.acquisition_time_stamp = 5  # a noise scan from earlier in the day
    write_scan(tmp_path / "scan.h5", (message for _, message in timed))
    replayed = list(file_messages(tmp_path / "scan.h5"))
    assert np.allclose([due for due, _ in replayed], [due for due, _ in timed], atol=0.00126)

    def receive(address):
        with TrackerEnd(address, 20) as tracker:
            return [wire.encode(message) for message in tracker]

    with ThreadPoolExecutor(1) as pool, ScannerEnd("tcp://127.0.0.1:0", 20) as end:
        received = pool.submit(receive, end.address)
        assert scanner.publish(replayed, end).readouts == len(timed) - 2
        assert received.result() == [wire.encode(message) for _, message in timed]


class FakeTime:
    now = 100.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.mark.parametrize(
    ("paced", "expected", "late"), [(True, [0, 1, 3.5, 3.5, 4], 1.5), (False, [0, 0, 2.5, 2.5, 2.5], 0)]
)
def test_a_stall_is_made_up_for_and_reported(monkeypatch, paced, expected, late):
    clock, sent = FakeTime(), []
    monkeypatch.setattr(scanner, "time", clock)

    def send(_):
        sent.append(clock.now - 100)
        clock.sleep(2.5 if len(sent) == 2 else 0)

    readout = Acquisition.of(np.zeros((1, 4)))
    played = scanner.play([*((due, readout) for due in range(4)), (4, Close())], send, paced)
    assert (sent, played.readouts, played.most_late_s) == (expected, 4, late)
