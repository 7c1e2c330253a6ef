"""How large an input may be. Each size is checked before memory is taken for it, and docs/limits.md lists them all."""

from dataclasses import dataclass

from ksregnet_core.errors import InputError

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Limit:
    what: str
    most: int
    unit: str

    def __str__(self) -> str:
        if self.unit != "bytes":
            return f"{self.most:,} {self.unit}"
        return f"{self.most // GIB} GiB" if self.most >= GIB else f"{self.most // MIB} MiB"

    def check(self, size: float, source: object) -> None:
        """`source` is what the error says is too large: a file, or words such as "the header's image"."""
        if size > self.most:
            raise InputError(f"{source} is too large: {int(size):,} {self.unit}, where the limit is {self}")


SIDE = Limit("The image's longest side, and its slices or partitions", 2048, "voxels a side")
VOXELS = Limit("The image", 2**26, "voxels")
COVERED_VOXELS = Limit("What the encoded field of view covers of the image's grid", 2**28, "voxels")
COILS = Limit("A readout", 256, "coils")
SPOKES = Limit("`spokes`, `stride` and `prior_spokes`", 200_000, "spokes")
SPOKE_BYTES = Limit("The lead-in, or a frame: samples and trajectory", 16 * GIB, "bytes")

TEXT_BYTES = Limit("An MRD header, a text or an image's attributes; a NRRD or NIfTI header", 16 * MIB, "bytes")
PIPELINE_BYTES = Limit("A pipeline's XML", MIB, "bytes")
READOUT_BYTES = Limit("A readout's samples, its trajectory, or a waveform", 64 * MIB, "bytes")
IMAGE_BYTES = Limit("An MRD image's pixels", 2 * GIB, "bytes")
FRAME_BYTES = Limit("A message over ZeroMQ", 192 * MIB, "bytes")

FILE_VOXELS = Limit("A NIfTI, NRRD or DICOM image or cine", 2**30, "voxels")
FILE_BYTES = Limit("Such a file, and its voxels once unpacked", 4 * GIB, "bytes")
DEFLATED_BYTES = Limit("A deflated DICOM file, once unpacked", 256 * MIB, "bytes")
CONTOUR_VOXELS = Limit("A contour file, and each structure once drawn", 2**29, "voxels")
LISTED = Limit("What a contour file lists", 4096, "structures")
TRACKED = Limit("What is tracked, or sent in the stream", 128, "structures")
PLANES = Limit("A structure from RTSTRUCT or SEG, gaps included", 2048, "planes")
CROSSINGS = Limit("One outline, over the rows of its grid", 2**22, "crossings")
