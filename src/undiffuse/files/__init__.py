"""Reading and writing the user's files. Nothing here knows a model.

`sources.read` turns any array, image or folder into `Items`, and `arrays.formats.write` writes
results. `tables` and `columns` do the same for tables.
"""
