"""Find the rows of a table that look like errors, so that training can leave them out."""
