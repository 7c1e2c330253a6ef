"""Methods scored on images whose motion is known. `run` is the place to start reading."""
