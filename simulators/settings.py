"""What can be chosen about a simulated scan. Each option is declared here once, with its default and range."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

LEAD_IN_SPOKES, FRAME_SPOKES = 403, 13  # a slice, as `ksregnet track` expects


class ScanSettings(BaseModel):
    """The sequence and the receiver. Spoke counts are per slice or partition; for a koosh ball, per volume."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    acquisition: Literal["slices", "stack-of-stars", "koosh-ball"] = Field(
        "slices", description="How k-space is sampled. One slice is 2D."
    )
    tr_ms: float = Field(2.8, ge=0.5, le=1000, description="Time from one readout to the next.")
    duration: float = Field(20, gt=0, le=86_400, description="Seconds after the lead-in, rounded up to whole frames.")
    prior_spokes: int | None = Field(
        None, ge=1, le=1_000_000, description=f"Spokes of the lead-in. Default: {LEAD_IN_SPOKES} a slice."
    )
    spokes: int | None = Field(
        None, ge=1, le=100_000, description=f"Spokes of a frame. Default: {FRAME_SPOKES} a slice."
    )
    slice_loop: Literal["inside", "outside"] = Field(
        "inside", description="Change slice or partition after each spoke (inside), or after a frame's (outside)."
    )
    slice_order: Literal["ascending", "descending", "interleaved"] = Field(
        "ascending", description="The order in which slices or partitions are measured."
    )
    angles: Literal["shared", "own"] = Field("shared", description="Whether slices or partitions share their angles.")
    readout_oversampling: float = Field(2, ge=1, le=4, description="Samples of a spoke per pixel of the matrix.")
    slice_oversampling: float = Field(0, ge=0, le=1, description="3D encoding: extra partitions, as a share.")
    partial_fourier: float = Field(1, ge=0.625, le=1, description="Stack-of-stars: the share of partitions measured.")
    coils: int = Field(8, ge=1, le=64, description="Receive coils. An OCMR file keeps its own.")
    snr: float = Field(30, gt=0, le=1e9, description="Signal to noise of tissue in a fully sampled image.")
    seed: int = Field(0, ge=0, description="Seeds the noise, and the phantom's texture and breathing.")

    @model_validator(mode="after")
    def _fits_the_acquisition(self) -> Self:
        if self.partial_fourier < 1 and self.acquisition != "stack-of-stars":
            raise ValueError("partial Fourier needs the stack-of-stars acquisition")
        if self.slice_oversampling and self.acquisition == "slices":
            raise ValueError("slice oversampling needs the stack-of-stars or koosh-ball acquisition")
        return self


class PhantomSettings(ScanSettings):
    """A scan of the built-in body, whose grid is ours to choose."""

    matrix: int | None = Field(
        None, ge=32, le=512, description="Phantom: pixels across its 384 mm. Default: 192, and 160 in 3D."
    )
    slices: int | None = Field(None, ge=1, le=128, description="Phantom: slices. Default: 1, and 16 with 3D encoding.")
    slice_mm: float = Field(6, ge=1, le=20, description="Phantom: slice thickness.")
    gap_mm: float = Field(0, ge=0, le=20, description="Phantom: gap between the slices of a stack.")
    plane: Literal["coronal", "sagittal"] = Field("coronal", description="Phantom: the plane of the slices.")
    lead_in: Literal["held", "free"] | None = Field(
        None, description="Phantom: hold the lead-in at end-exhale, or breathe. Default: held, and free in 3D."
    )

    @model_validator(mode="after")
    def _has_no_gap_in_a_slab(self) -> Self:
        if self.gap_mm and self.acquisition != "slices":
            raise ValueError("a gap needs the slices acquisition")
        return self
