"""Rules that every row of a table keeps: what they are, and how they are found, read and kept.

Rules work on values, (N, learned columns), as `columns` defines those, and know no network.
"""
