"""The default method: a small network, applied again and again to what the spokes say is still wrong."""
