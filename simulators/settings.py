"""What can be chosen about a simulated scan. Each option is declared here once, with its default and range."""

from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from ksregnet_core.settings import MOST_SPOKES, Settings

DAY_S = 86_400
AFTER = "this many seconds after the lead-in."
ONLY_WITH = {  # options that mean nothing in other acquisitions
    "partial_fourier": ("stack-of-stars",),
    "slice_oversampling": ("stack-of-stars", "koosh-ball"),
    "gap_mm": ("slices",),
}


class ScanSettings(Settings):
    """The sequence and the receiver."""

    acquisition: Literal["slices", "stack-of-stars", "koosh-ball"] = Field(
        "slices", description="How k-space is sampled. One slice is 2D."
    )
    tr_ms: float = Field(2.8, ge=0.5, le=1000, description="Milliseconds from one readout to the next.")
    duration: float = Field(20, gt=0, le=DAY_S, description="Seconds after the lead-in, rounded up to whole frames.")
    prior_spokes: int | None = Field(
        None,
        ge=8,
        le=MOST_SPOKES,
        description="Lead-in spokes per slice or partition; for a koosh ball, per volume. Default: as for track.",
    )
    spokes: int | None = Field(
        None, ge=1, le=MOST_SPOKES, description="Spokes in a frame, counted in the same way. Default: as for track."
    )
    slice_loop: Literal["inside", "outside"] = Field(
        "inside", description="Change slice or partition after each spoke (inside) or after a frame's spokes (outside)."
    )
    slice_order: Literal["ascending", "descending", "interleaved"] = Field(
        "ascending", description="The order in which slices or partitions are measured."
    )
    slice_angles: Literal["shared", "own"] = Field(
        "shared", description="Whether slices or partitions have the same spoke angles."
    )
    readout_oversampling: float = Field(2, ge=1, le=4, description="A spoke's samples per pixel of the matrix.")
    slice_oversampling: float = Field(0, ge=0, le=1, description="3D encoding: extra partitions, as a share.")
    partial_fourier: float = Field(1, ge=0.625, le=1, description="Stack-of-stars: the share of partitions measured.")
    coils: int = Field(8, ge=1, le=64, description="Receive coils. An OCMR file has its own.")
    snr: float = Field(30, gt=0, le=1e9, description="Tissue's signal over the added noise, in a fully sampled image.")
    seed: int = Field(0, ge=0, description="Seeds the noise, and the phantom's texture, breathing and pulse.")

    @field_validator(*ONLY_WITH, check_fields=False)
    @classmethod
    def _fits_the_acquisition(cls, value: Any, info: ValidationInfo) -> Any:
        name = str(info.field_name)
        if value != cls.model_fields[name].default and info.data.get("acquisition") not in ONLY_WITH[name]:
            raise ValueError(f"it needs the acquisition {' or '.join(ONLY_WITH[name])}")
        return value


class PhantomSettings(ScanSettings):
    """A scan of the built-in body, whose grid is ours to choose."""

    matrix: int | None = Field(
        None, ge=32, le=512, description="Phantom: pixels across its 384 mm. Default: 192, and 160 in 3D."
    )
    slices: int | None = Field(None, ge=1, le=64, description="Phantom: slices. Default: 1, and 16 with 3D encoding.")
    slice_mm: float = Field(6, ge=1, le=20, description="Phantom: slice thickness.")
    gap_mm: float = Field(0, ge=0, le=20, description="Phantom: the gap between the slices of a stack.")
    plane: Literal["coronal", "sagittal"] = Field("coronal", description="Phantom: the plane of the slices.")
    lead_in: Literal["held", "free"] | None = Field(
        None, description="Phantom: hold the lead-in at end-exhale, or breathe freely. Default: held, and free in 3D."
    )
    cough_at: float | None = Field(None, ge=0, le=DAY_S, description=f"Phantom: cough for 1.2 s, {AFTER}")
    shift_at: float | None = Field(None, ge=0, le=DAY_S, description=f"Phantom: shift the whole body for good, {AFTER}")
    shift_mm: float = Field(10, gt=0, le=20, description="Phantom: how far, in the plane. The seed sets the direction.")
    no_signal_at: float | None = Field(None, ge=0, le=DAY_S, description=f"Phantom: give only noise, {AFTER}")
    no_signal_seconds: float = Field(1, gt=0, le=DAY_S, description="Phantom: for how long.")


class CineSettings(ScanSettings):
    """A scan of a cine from a file."""

    slice: int | None = Field(None, ge=0, description="Cine: play this slice alone, counted from 0. Default: all.")
    phase_ms: float | None = Field(
        None, ge=1, le=60_000, description="Cine: milliseconds from one phase to the next. Default: the file's."
    )


class FaultSettings(Settings):
    """What goes wrong on the way, from any source to any output. A replayed MRD file counts as having no lead-in."""

    drop: float = Field(0, ge=0, le=1, description="Fault: the share of spokes that never arrive.")
    repeat: float = Field(0, ge=0, le=1, description="Fault: the share of spokes that arrive twice.")
    late: float = Field(0, ge=0, le=1, description="Fault: the share of spokes that later ones overtake.")
    late_ms: float = Field(10, gt=0, le=10_000, description="Fault: how late those are.")
    spike: float = Field(0, ge=0, le=1, description="Fault: the share of spokes with a spike in one sample.")
    faults_from: float = Field(
        0, ge=-DAY_S, le=DAY_S, description=f"Fault: those four begin {AFTER} Below 0 is within it."
    )
    fault_seed: int = Field(0, ge=0, description="Fault: seeds which spokes they hit.")
    pause_at: float | None = Field(None, ge=0, le=DAY_S, description=f"Fault: hold every message back, {AFTER}")
    pause_seconds: float = Field(1, gt=0, le=DAY_S, description="Fault: for how long. They then come in a burst.")
    cut_at: float | None = Field(None, ge=-DAY_S, le=DAY_S, description=f"Fault: cut the connection, {AFTER}")


class ServerTestSettings(Settings):
    """A test of an MRD server, and what its answer must meet."""

    send_mask: bool = Field(True, description="mrd://, phantom: send the tumour's mask, for a server that has none.")
    max_error_mm: float | None = Field(None, gt=0, description="mrd://, phantom: the limit on the mean position error.")
    max_latency_ms: float | None = Field(
        None, gt=0, description="mrd://: the limit on the 99th percentile of the round trip."
    )
    max_missing: int = Field(0, ge=0, description="mrd://: how many frames may be missing.")
    max_startup_seconds: float = Field(
        10, gt=0, description="mrd://, paced: the limit on the wait for the first result, while frames may be skipped."
    )
