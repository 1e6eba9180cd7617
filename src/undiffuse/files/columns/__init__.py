"""Parse and format the cells of a table: numbers, dates, durations and categories."""
