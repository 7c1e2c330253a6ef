"""The prior and single frames, as files for planning systems and image tools."""
