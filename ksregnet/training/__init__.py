"""`ksregnet train`: endless simulated scans of real hearts and random abdomens, and the loop that learns from them."""
