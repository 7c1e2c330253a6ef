"""From images to radial k-space and back."""
