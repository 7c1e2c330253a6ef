"""Stand-ins for a scanner: subjects that move, and the radial sampler that measures them."""
