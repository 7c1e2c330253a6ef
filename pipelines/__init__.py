"""The Gadgetron XML files, the loader that builds a chain from one, and what feeds and drains a chain."""
