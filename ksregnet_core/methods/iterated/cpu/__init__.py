"""A pass for tracking on a CPU, where hundreds of small tensor operations would cost more than the network."""
