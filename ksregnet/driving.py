"""What the simulator sends an MRD server besides its scan: a pipeline, and the phantom's tumour."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from ksregnet_core.errors import InputError
from ksregnet_core.formats.messages import Config, ConfigName, Header
from ksregnet_core.formats.mrd_file import parsed_header
from ksregnet_core.formats.streamed import contours_image
from ksregnet_core.stream.layout import Kind, kind_of
from pipelines.chain import PIPELINE_2D, PIPELINE_3D
from pipelines.installation.install import filled_in
from pipelines.loader import SHIPPED
from simulators.client import TUMOUR
from simulators.messages import Timed, scan_header
from simulators.phantom import PhantomScan
from simulators.scan import Scan


def named_pipeline(name: str) -> Config | ConfigName:
    """A file here is sent as text. Any other name is for the server to know."""
    if Path(name).is_file():
        return Config(Path(name).read_bytes())
    if Path(name).is_absolute():
        raise InputError(f"{name}: no such file")
    return ConfigName(name)


def fitting_pipeline(scan: Scan | Path, keep: bool, group: str | None = None) -> Config | ConfigName:
    """The shipped pipeline for the scan: by name, or as text if it needs other spoke counts or must `keep` frames."""
    header = parsed_header(scan, group) if isinstance(scan, Path) else scan_header(scan)
    name = PIPELINE_2D if kind_of(header) is Kind.SLICE else PIPELINE_3D
    counts = {}
    if isinstance(scan, Scan):
        counts = scan.sampler.settings.model_dump(include={"spokes", "prior_spokes"}, exclude_none=True)
    if not counts and not keep:
        return ConfigName(name)
    return Config(filled_in(SHIPPED / name, counts | ({"late_frames": "keep"} if keep else {})))


def with_tumour(messages: Iterable[Timed], scan: PhantomScan) -> Iterator[Timed]:
    """The tumour's mask follows the header, as an MRD image."""
    for due_s, message in messages:
        yield due_s, message
        if isinstance(message, Header):
            yield due_s, contours_image({TUMOUR: scan.mask()}, scan.geometry)
