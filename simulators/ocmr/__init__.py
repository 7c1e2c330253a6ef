"""The OCMR data set: Cartesian multi-coil cardiac cines (Chen et al. 2020, arXiv:2008.03410)."""
