"""Deformation fields, and what they do to images, masks and points."""
