"""Files and sockets: MRD, ZeroMQ, NIfTI and DICOM. The numerics never import this package."""

import warnings

with warnings.catch_warnings():  # importing ismrmrd resets the whole process's warning filters
    import ismrmrd  # noqa: F401
