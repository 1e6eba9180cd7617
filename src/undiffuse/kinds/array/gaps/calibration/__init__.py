"""Calibrating the spread of a model's fills, by hiding known values and sampling them again.

The result is a `Dispersion`. `complete` finds it for a model that was trained on complete items,
`incomplete` for one that was trained on missing values, and `trial` holds what the two share.
"""
