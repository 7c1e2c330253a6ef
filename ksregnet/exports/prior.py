"""A scan's prior as images to draw on, and as the file that later scans load."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from threadpoolctl import threadpool_limits

from gadgets.inverse_nufft import prior_of
from gadgets.spoke_accumulator import SpokeAccumulator
from ksregnet_core.errors import InputError
from ksregnet_core.files import filling
from ksregnet_core.formats.dicom_export import write_dicom_series
from ksregnet_core.formats.messages import Close
from ksregnet_core.formats.mrd_file import read_scan
from ksregnet_core.formats.nifti import write_nifti
from ksregnet_core.formats.prior_file import Setup, prior_series, save_prior
from ksregnet_core.formats.zeromq import TrackerEnd
from ksregnet_core.prior.model import Prior
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.spokes import Spokes

SAVED, NIFTI, DICOM = "prior.h5", "prior.nii.gz", "dicom"


def export_prior(source: str, folder: Path, settings: Mapping[str, Any], group: str | None = None) -> Prior:
    """From an MRD file or a `tcp://` stream, which is left as soon as the lead-in is in."""
    accumulator = SpokeAccumulator(AccumulatorSettings.parse(settings))
    with filling(folder) as partial:
        with ExitStack() as stack:
            live = source.startswith("tcp://")
            scan = stack.enter_context(TrackerEnd(source)) if live else read_scan(source, group)
            lead_in, setup = _lead_in(scan, accumulator)
        with threadpool_limits(1, "blas"):  # as in tracking, which then makes the same prior to the last bit
            prior = prior_of(lead_in)
        image, series = prior.image[prior.shown], prior_series(prior, setup.frame_of_reference)
        save_prior(partial / SAVED, prior, setup)
        write_nifti(partial / NIFTI, abs(image), series.geometry)
        write_dicom_series(partial / DICOM, image, series)
    return prior


def _lead_in(scan: Iterable[object], accumulator: SpokeAccumulator) -> tuple[Spokes, Setup]:
    for message in scan:
        for output in accumulator.release() if isinstance(message, Close) else accumulator.process(message):
            if isinstance(output, Prior):
                raise InputError("the scan brings a saved prior, and has no lead-in to make one from")
            if isinstance(output, Spokes):
                return output, accumulator.setup
    received = accumulator.facts().get("spokes_received", 0)
    raise InputError(f"the scan's {received} spokes end within the lead-in: lower prior_spokes or prior_seconds")
