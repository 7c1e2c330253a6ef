"""From what was planned to the prior: structures, their outlines, and their carry-over from a planning image."""
