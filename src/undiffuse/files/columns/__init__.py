"""What a table's cell means: numbers, dates, durations and names, and how each is spelled."""
