"""A breathing body with a beating heart and a liver tumour, whose position is known at every instant."""

from simulators.phantom.scan import PhantomScan

__all__ = ["PhantomScan"]
