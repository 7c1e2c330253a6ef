"""What a person runs: the command line, reports, training and the benchmark."""
