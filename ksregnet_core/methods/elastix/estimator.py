"""Elastix (Klein et al. 2010), from the optional extra. Shao et al. give no settings, so it keeps most of its own."""

import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ksregnet_core.errors import InputError
from ksregnet_core.geometry import Vector

FEWEST_SLICES = 4  # that Elastix can smooth across; fewer are registered one by one
# To its default B-spline settings. With the default penalty on bending, 1, the streaks fold most fields.
CHANGES = {"WriteResultImage": "false", "Metric1Weight": "10"}


class Elastix:
    """B-splines over four resolutions, by mutual information with a penalty on bending. It writes no files."""

    def __init__(self, spacing_mm: Vector) -> None:
        self._spacing_mm = spacing_mm
        # SWIG warns of this as each part of ITK loads, and crashes where warnings are errors.
        warnings.filterwarnings("ignore", "builtin type .* has no __module__ attribute", DeprecationWarning)
        try:
            import itk

            self._itk, self._settings = itk, itk.ParameterObject.New()
        except (ImportError, AttributeError) as error:  # the second, from ITK without Elastix
            raise InputError("the Elastix methods need an extra: pip install 'ksregnet[elastix]'") from error
        self._settings.AddParameterMap(self._settings.GetDefaultParameterMap("bspline"))
        for name, value in CHANGES.items():
            self._settings.SetParameter(name, value)

    def __call__(self, reference: Tensor, frame: Tensor) -> Tensor:
        """As `flow.optical_flow`, but a volume also moves through its slices: (slice, [z, y, x], y, x) voxels."""
        moving, fixed = reference.cpu().numpy(), frame.cpu().numpy()
        if len(fixed) >= FEWEST_SLICES:
            voxels = self._displacement(moving, fixed)
        else:
            voxels = np.stack([self._displacement(*pair) for pair in zip(moving, fixed, strict=True)])
        return torch.from_numpy(voxels).movedim(-1, 1).to(frame)

    def _displacement(self, moving: np.ndarray, fixed: np.ndarray) -> np.ndarray:
        """([z,] y, x, component) voxels, or NaN where Elastix gives up."""
        # Elastix's own SetNumberOfThreads can crash it, and once lowered is never raised again.
        self._itk.MultiThreaderBase.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
        images = [self._image(array) for array in (fixed, moving)]
        registration = self._itk.ElastixRegistrationMethod.New(*images, parameter_object=self._settings)
        registration.SetLogToConsole(False)
        try:
            registration.Update()
        except RuntimeError:
            return np.full((*fixed.shape, fixed.ndim), np.nan)
        transform = registration.GetCombinationTransform()
        field = self._itk.transform_to_displacement_field_filter(
            transform, reference_image=images[0], use_reference_image=True
        )
        return self._itk.array_from_image(field)[..., ::-1] / self._spacing_mm[-fixed.ndim :]

    def _image(self, array: np.ndarray) -> Any:
        image = self._itk.image_from_array(np.ascontiguousarray(array, np.float32))
        image.SetSpacing([float(step) for step in self._spacing_mm[::-1][: array.ndim]])
        return image
