"""Putting the pipelines into a Gadgetron installation, and checking that it can run them."""
