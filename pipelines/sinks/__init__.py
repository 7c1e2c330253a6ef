"""Sinks: where the output of a chain goes."""
