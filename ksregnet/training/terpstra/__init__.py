"""Training as Terpstra et al. (2020) do it: dAUTOMAP towards full images, SPyNET towards their optical flow."""
