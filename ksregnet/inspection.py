"""What a file holds, as labelled lines. No text of the file's own is shown, since any of it may name the patient."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import ismrmrd

from gadgets.messages import Series
from ksregnet_core.errors import InputError
from ksregnet_core.formats import mrd_file, prior_file
from ksregnet_core.formats.header import ScanHeader
from ksregnet_core.formats.images import image_geometry
from ksregnet_core.formats.messages import Acquisition, Waveform
from ksregnet_core.geometry import Shape, Vector
from ksregnet_core.settings import AccumulatorSettings
from ksregnet_core.stream.accumulator import Accumulator
from ksregnet_core.stream.assembler import clock_of
from ksregnet_core.stream.census import EVIDENCE
from ksregnet_core.stream.readouts import is_imaging, purpose
from ksregnet_core.stream.shapes import NotRadial
from simulators.ocmr.download import NAME
from simulators.ocmr.reader import check_cine, has_pilot_tone

Rows = dict[str, str]
Heads = Iterator[ismrmrd.AcquisitionHeader]
COUNTERS = {
    "slice": "slices",
    "kspace_encode_step_2": "partitions",
    "phase": "phases",
    "average": "averages",
    "contrast": "echoes",
}
SERIES = {int(series): series.name.lower().replace("_", " ") for series in Series}


def describe(path: Path, settings: AccumulatorSettings, group: str | None = None) -> Rows:
    """A file that is none of ours, or is damaged, raises `InputError`."""
    kind, image_groups = mrd_file.hdf5_contents(path)
    if str(kind) == prior_file.FORMAT:
        return _saved_prior(path)
    if image_groups:
        return _images(path, group or image_groups[0])
    return _scan(path, settings, group)


@dataclass
class Tally:
    """What the readouts' headers add up to."""

    header: ScanHeader
    settings: AccumulatorSettings
    purposes: Counter[str] = field(default_factory=Counter)
    counters: dict[str, set[int]] = field(default_factory=lambda: {name: set() for name in COUNTERS})
    first: ismrmrd.AcquisitionHeader | None = None  # of those for imaging
    duration_s: float = 0.0

    def counting(self, heads: Heads, first: Heads) -> Heads:
        """Pass `heads` on. `first` are the same again, to set the clock by."""
        opening = list(islice((head for head in first if is_imaging(head, self.header.encoding)), EVIDENCE))
        clock, self.first = clock_of(self.settings, self.header, opening), next(iter(opening), None)
        for head in heads:
            use = purpose(head, self.header.encoding)
            if use == "imaging":
                self.duration_s, idx = clock.read(head.acquisition_time_stamp, self.purposes[use]), head.idx
                for name, seen in self.counters.items():
                    seen.add(getattr(idx, name))
            self.purposes[use] += 1
            yield head

    def rows(self) -> Rows:
        rows = {"Readouts": ", ".join(f"{count:,} {use}" for use, count in self.purposes.most_common()) or "none"}
        if self.first:
            rows |= {"Coils": str(self.first.active_channels), "Samples": f"{self.first.number_of_samples} a readout"}
        if loops := [f"{len(seen)} {COUNTERS[name]}" for name, seen in self.counters.items() if len(seen) > 1]:
            rows["Loops"] = ", ".join(loops)
        if self.duration_s <= 0:
            return rows | {"Duration": "unknown"}
        each_ms = 1000 * self.duration_s / (self.purposes["imaging"] - 1)
        return rows | {"Duration": f"{self.duration_s:.2f} s, at {each_ms:.3g} ms an imaging readout"}


def _scan(path: Path, settings: AccumulatorSettings, group: str | None) -> Rows:
    header = mrd_file.parsed_header(path, group)
    tally = Tally(header, settings)
    heads = tally.counting(mrd_file.read_heads(path, group), mrd_file.read_heads(path, group))
    try:
        verdict = _tracked(_rehearse(mrd_file.read_scan(path, group), heads, header, settings), settings)
    except InputError as refusal:
        verdict = _refused(refusal, header)
    for _ in heads:
        pass
    if verdict["Holds"].startswith("a Cartesian scan") and header.trajectory == "cartesian":
        verdict |= _cine(path, group, header, len(tally.counters["phase"]))
    spaces = {"Image": header.recon, "Encoded": header.encoded}
    grids = {label: _grid(space.shape, space.spacing_mm) for label, space in spaces.items()}
    return {"Holds": ""} | grids | tally.rows() | verdict


def _rehearse(scan: Iterable[object], heads: Heads, header: ScanHeader, settings: AccumulatorSettings) -> Accumulator:
    """Tracking's own way in: with the samples up to the first frame, and by the readouts' headers from there on."""
    accumulator = Accumulator(settings, header)
    saved = prior_file.load_prior(settings.prior) if settings.prior else None
    accumulator.has_lead_in = not saved
    for message in scan:
        if isinstance(message, Waveform):
            accumulator.notice(message)
        elif isinstance(message, Acquisition):
            next(heads)
            if [window for window in accumulator.add(message) if not window.is_lead_in]:
                accumulator.skimming = True
                skimmed = (accumulator.add(Acquisition(head, message.data, message.trajectory)) for head in heads)
                list(chain.from_iterable(skimmed))
                break
    accumulator.finish()
    if saved:
        saved.for_scan(accumulator.setup)
    return accumulator


def _tracked(accumulator: Accumulator, settings: AccumulatorSettings) -> Rows:
    facts, reading = accumulator.facts(), accumulator.reading
    lead_in, frame, lost = (int(facts[name]) for name in ("lead_in_spokes", "spokes_per_frame", "lost_readouts"))
    stride = settings.stride * reading.lanes if settings.stride else frame
    more, left_over = divmod(int(facts["spokes_received"]) - lead_in - frame, stride)
    frames = f"frames of {frame} spokes" if lost else f"{more + 1:,} frame{'s' * bool(more)} of {frame} spokes"
    rest = f"{lost:,} readouts look lost" if lost else f"{left_over} left over"
    return {
        "Holds": f"a radial scan: {facts['acquisition']}",
        "Trajectory": f"{reading.trajectory}; a spoke's field of view is {reading.readout_fov_mm:.4g} mm",
        "Can be tracked": f"yes: a lead-in of {lead_in:,} spokes, then {frames}; {rest}",
    }


def _refused(refusal: InputError, header: ScanHeader) -> Rows:
    kind = "radial" if header.trajectory in ("radial", "goldenangle") else "raw"
    if isinstance(refusal, NotRadial):
        kind = refusal.kind
    return {"Holds": f"a {kind} scan", "Can be tracked": f"no: {refusal}"}


def _cine(path: Path, group: str | None, header: ScanHeader, phases: int) -> Rows:
    holds = "a Cartesian scan" + (": an OCMR cine" if NAME.fullmatch(path.name) else ": a cine" * (phases > 1))
    rows = {"Holds": holds + ", with a pilot tone" * has_pilot_tone(header)}
    try:
        check_cine(path.name, header, mrd_file.read_heads(path, group))
    except InputError as refusal:
        return rows | {"Can be replayed": f"no: {refusal}"}
    return rows | {"Can be replayed": "yes, by `ksregnet simulate`"}


def _saved_prior(path: Path) -> Rows:
    saved = prior_file.load_prior(path)
    grid = saved.setup.geometry
    return {
        "Holds": f"a saved prior, {'at end-exhale' if saved.prior.gated else 'not gated'}",
        "Image": _grid(grid.shape, grid.spacing_mm),
        "Coils": str(saved.setup.coils),
        "Can be tracked": "no: it has no spokes. Give it to `ksregnet track` as --prior, with a scan of the same setup",
    }


def _images(path: Path, group: str) -> Rows:
    rows = {"Holds": "MRD images, as a run writes them"}
    for number, count in sorted(mrd_file.image_series(path, group).items()):
        for image in mrd_file.read_images(path, number, slice(1), group):
            grid, name = image_geometry(image), f" ({SERIES[number]})" if number in SERIES else ""
            rows[f"Series {number}{name}"] = f"{count:,} of {_grid(grid.shape, grid.spacing_mm)}"
    return rows | {
        "Can be tracked": "no: it has no spokes. `ksregnet report` and `ksregnet export` read a run's folder"
    }


def _grid(shape: Shape, spacing_mm: Vector) -> str:
    fov_mm = [count * mm for count, mm in zip(shape, spacing_mm, strict=True)]
    matrix, fov = (" × ".join(f"{size:.5g}" for size in sizes[::-1]) for sizes in (shape, fov_mm))
    return f"{matrix}, over {fov} mm"
