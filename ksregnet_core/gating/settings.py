"""The gate's settings."""

from collections.abc import Collection

from pydantic import Field

from ksregnet_core.errors import InputError
from ksregnet_core.names import listed, meant
from ksregnet_core.settings import Settings

DEFAULT_MARGIN_MM = 3.0


class GateSettings(Settings):
    target: str | None = Field(
        None,
        description="The structure to gate on. Default: the only one; with several, the beam holds until one is named.",
    )
    gate_structure: str | None = Field(
        None, description="The planned structure that is the gate, such as a PTV. Default: the planned target."
    )
    gate_margin_mm: float | None = Field(
        None,
        ge=0,
        le=50,
        description=f"Millimetres that the gate reaches past it. Default: {DEFAULT_MARGIN_MM:g}, or 0 for a structure "
        "other than the target.",
    )
    gate_percent: float = Field(10, ge=0, le=50, description="How much of the target may lie outside the gate.")
    gate_hysteresis: float = Field(
        1, ge=0, le=50, description="Percentage points below gate_percent at which a held beam comes on again."
    )
    beam_delay_ms: float = Field(
        0,
        ge=0,
        le=500,
        description="Latency that cannot be measured here, such as the scanner's and the linac's. It adds to the age.",
    )
    stale_ms: float = Field(500, gt=0, le=2000, description="The beam holds on a position that is older than this.")

    def structure(self, setting: str, tracked: Collection[str], in_file: Collection[str] = ()) -> str:
        """Which of `tracked` the setting `target` or `gate_structure` names; "" if it is unset, or none is tracked."""
        if not (tracked and (name := getattr(self, setting))):
            return ""
        if found := meant(name, tracked):
            return found
        cause = "it is in the file, but not selected by structures" if meant(name, in_file) else "no such structure"
        raise InputError(f"{setting} cannot be `{name}`: {cause}. Tracked: {listed(tracked)}")
