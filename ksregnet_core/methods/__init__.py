"""The ways to find a deformation from spokes. This module does not import torch."""

METHODS = ("iterated", "paper")
