"""Learning from undersampled radial scans alone, with no reference images: training, and adapting to one patient."""
