"""The course of KS-RegNet and its ablations, as Shao et al. (2022) give it."""
