"""The fully sampled prior, from the lead-in spokes. Start at `reconstruction.reconstruct_prior`."""
