"""Arrays with missing values: training on them, filling them and calibrating the fills."""
