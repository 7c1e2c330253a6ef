"""`ksregnet train`: one reader of cines, one loop, and a course for each kind of network."""
