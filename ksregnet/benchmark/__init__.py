"""`ksregnet bench`: how long tracking takes on this machine."""
