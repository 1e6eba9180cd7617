"""The report of `evaluate`: the metrics, the sections that every kind has, and the HTML page."""
