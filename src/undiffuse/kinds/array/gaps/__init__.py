"""Learning from arrays with missing values: the head, its first guess, the loss and the recipe."""
