"""Finding the rows of a table that look like errors, so that training leaves them out."""
