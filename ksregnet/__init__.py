"""What a person runs: the commands, and the view, reports, training, evaluation and benchmark behind them."""
