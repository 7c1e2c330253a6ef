"""From tracked positions to a beam decision. NumPy and SciPy only."""
