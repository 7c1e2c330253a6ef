"""Every setting, declared once. XML properties, command-line flags and the table in the docs all come from here."""

import csv
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from ksregnet_core import limits
from ksregnet_core.errors import InputError, nearest, quoted
from ksregnet_core.methods import METHODS

MOST_SPOKES = limits.SPOKES.most
LARGEST_RADIUS_MM = 200
ExtraImage = Literal["undersampled", "field", "coil_maps"]


class SettingError(InputError):
    """One setting has an unknown name or an unusable value."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class Settings(BaseModel):
    """A group of settings. A default of None means that the value follows from the scan or the machine."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """From values as people type them. Raises `SettingError`."""
        for name in values:
            if name not in cls.model_fields:
                raise SettingError(name, f"unknown property {quoted(name)}{nearest(name, cls.model_fields)}")
        try:
            return cls.model_validate({name: cls._as_meant(name, value) for name, value in values.items()})
        except ValidationError as error:
            first = error.errors()[0]
            name, cause = str(first["loc"][0]), first["msg"].removeprefix("Value error, ")
            if first["type"] == "literal_error":
                cause += nearest(str(first["input"]), _choices(cls.model_fields[name].annotation))
            raise SettingError(
                name, f"{name} cannot be {quoted(values[name])}: {cause[0].lower()}{cause[1:]}"
            ) from None

    @classmethod
    def _as_meant(cls, name: str, value: Any) -> Any:
        """Without the spaces around it, and a choice in whichever case it was typed."""
        if not isinstance(value, str):
            return value
        kind, text = cls.model_fields[name].annotation, value.strip()
        if int in (kind, *get_args(kind)) and re.fullmatch(r"\d+\.000", text):
            raise SettingError(name, f"{name} cannot be {quoted(value)}: write a whole number with no point in it")
        return next((choice for choice in _choices(kind) if choice.lower() == text.lower()), text)


class ChainSettings(Settings):
    late_frames: Literal["skip", "keep"] | None = Field(
        None,
        description="When tracking falls behind, skip to the newest frame and count the rest, or keep them all. "
        "Default: skip for a live stream, keep for a file.",
    )
    threads: int | None = Field(
        None,
        ge=1,
        le=256,
        description="Threads that track and make the prior, at most the cores allowed. "
        "Default: up to 8; 1 in the 2D pipeline.",
    )


class LeadInSettings(Settings):
    """What it takes to read a scan's spokes and make its prior."""

    prior_spokes: int | None = Field(
        None,
        ge=8,
        le=MOST_SPOKES,
        description="Lead-in spokes that make the prior, counted like spokes. Default: 403 a slice.",
    )
    prior_seconds: float | None = Field(
        None, gt=0, le=600, description="Length of the lead-in in seconds, in place of prior_spokes."
    )
    angles: Literal["golden", "tiny-golden", "linear"] | None = Field(
        None, description="The spoke angles of a scan that stores no trajectory. Such a scan is refused without it."
    )
    first_angle: float = Field(
        0, ge=-360, le=360, description="With angles: the first spoke's, in degrees from read_dir towards phase_dir."
    )
    angle_step: float | None = Field(
        None,
        ge=-360,
        le=360,
        description="With angles: degrees from one spoke to the next. "
        "Default: 111.246 for golden, 23.628 for tiny-golden; linear needs it.",
    )
    conjugate: bool = Field(False, description="Conjugate the samples, for data with the opposite Fourier sign.")
    tr_ms: float | None = Field(
        None,
        gt=0,
        le=10_000,
        description="Milliseconds per readout, for a scan without time stamps. Default: the header's TR.",
    )
    tick_ms: float | None = Field(
        None,
        ge=0.001,
        le=1000,
        description="Milliseconds per count of the time stamps. Default: 2.5, unless the TR shows another unit.",
    )
    readout_fov_mm: float | None = Field(
        None,
        ge=1,
        le=10_000,
        description="The field of view along a spoke, with its oversampling, for a header that has it wrong. "
        "Default: the header's.",
    )


class AccumulatorSettings(LeadInSettings):
    spokes: int | None = Field(
        None,
        ge=1,
        le=MOST_SPOKES,
        description="Spokes in a frame, per slice or partition; for a koosh ball, per volume. Default: 13 a slice.",
    )
    stride: int | None = Field(
        None,
        ge=1,
        le=MOST_SPOKES,
        description="Spokes from one frame to the next; fewer than spokes gives a sliding window. Default: spokes.",
    )
    prior: Path | None = Field(
        None, description="A prior that `ksregnet prior` saved. There is then no lead-in, and frames start at once."
    )


class RegistrationSettings(Settings):
    method: str = Field("iterated", description="The registration method.")
    weights: Path | None = Field(None, description="A weights file (safetensors). Default: the method's own.")
    device: str = Field(
        "auto", pattern=r"^(auto|cpu|cuda(:\d+)?)$", description="auto (a GPU if there is one), cpu, cuda or cuda:N."
    )

    @field_validator("method", "device", mode="before")
    @classmethod
    def _in_any_case(cls, word: Any) -> Any:
        return word.lower() if isinstance(word, str) else word

    @field_validator("method")
    @classmethod
    def _known(cls, method: str) -> str:

        if method not in METHODS:
            raise ValueError(f"there is no such method{nearest(method, METHODS)}")
        return method


class PropagationSettings(Settings):
    contours: Path | None = Field(
        None, description="RTSTRUCT, SEG, NIfTI or NRRD. Without contours or a sphere, only images are deformed."
    )
    structures: tuple[str, ...] = Field(
        (), description="The structures to track, with commas between. Default: all, if there are at most 8."
    )
    sphere: tuple[float, ...] = Field(
        (), title="x,y,z,radius", description="Track a sphere, named sphere: its centre (LPS) and radius in mm."
    )
    planning_image: Path | None = Field(
        None, description="The image that the contours were drawn on, from which they are carried to the prior."
    )
    contours_fit: bool = Field(
        False, description="State that the contours fit the prior, or the planning image if there is one."
    )
    extra_images: tuple[ExtraImage, ...] = Field(
        (), description=f"More image series to write, with commas between: {', '.join(get_args(ExtraImage))}."
    )

    @field_validator("extra_images", mode="before")
    @classmethod
    def _split(cls, names: Any) -> Any:
        return names.lower().replace(",", " ").split() if isinstance(names, str) else names

    @field_validator("structures", mode="before")
    @classmethod
    def _names(cls, names: Any) -> Any:
        """A name may hold spaces, and in double quotes it may hold commas."""
        if not isinstance(names, str):
            return names
        try:
            rows = list(csv.reader(names.splitlines(), skipinitialspace=True))
        except csv.Error:
            raise ValueError("it is no list of names") from None
        return [name.strip() for row in rows for name in row if name.strip()]

    @field_validator("sphere", mode="before")
    @classmethod
    def _numbers(cls, numbers: Any) -> Any:
        return numbers.split("," if "," in numbers else None) if isinstance(numbers, str) else numbers

    @field_validator("sphere")
    @classmethod
    def _centre_and_radius(cls, numbers: tuple[float, ...]) -> tuple[float, ...]:
        if numbers and (len(numbers) != 4 or not 0 < numbers[3] <= LARGEST_RADIUS_MM):
            raise ValueError(f"it takes x, y, z and a radius over 0 and up to {LARGEST_RADIUS_MM}, all in millimetres")
        return numbers


GROUPS = (AccumulatorSettings, RegistrationSettings, PropagationSettings, ChainSettings)


def _choices(kind: Any) -> list[str]:
    """The words that a setting of this type may be, if it is a choice."""
    if get_origin(kind) is Literal:
        return [word for word in get_args(kind) if isinstance(word, str)]
    return [word for part in get_args(kind) for word in _choices(part)]
