"""Elastix as Shao et al. (2022) compare with it: a third estimator for the two steps of `terpstra`."""
