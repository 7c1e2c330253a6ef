"""KS-RegNet as published by Shao et al. (2022): the yardstick."""
