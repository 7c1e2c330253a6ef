"""The four methods of Terpstra et al. (2020), which first make an image of the spokes and then register it.

`method` joins a reconstruction (the NUFFT's own image, or `dautomap`) to an estimator (`flow` or `spynet`).
"""
