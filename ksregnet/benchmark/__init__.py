"""`ksregnet bench`: how long things take on this machine, and how right they are. A part a file."""
