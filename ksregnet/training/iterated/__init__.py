"""The default method's course: endless simulated scans of real hearts and random abdomens."""
