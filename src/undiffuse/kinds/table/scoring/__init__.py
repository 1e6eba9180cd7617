"""Score a table's rows for `likelihood`, with each one's key and most surprising column."""
