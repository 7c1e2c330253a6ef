"""From a scanner's readouts to windows of spokes: the one place where acquisitions are understood."""
