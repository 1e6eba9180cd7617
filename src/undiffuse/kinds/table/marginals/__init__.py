"""The marginal distribution of each column, and how it is fitted."""
