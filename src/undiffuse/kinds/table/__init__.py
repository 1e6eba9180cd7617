"""The kind for tables: the codecs of their rows, their rules, and what their models can do.

These terms recur throughout the package:

    value       A cell as a float: a number, seconds, or a category's index. NaN is missing.
    place       The index of a column among the learned columns.
    gap         A missing value.
    ordered     A column of numbers, dates or durations. A named column holds categories.
    peak        A frequent or far-off number, which is learned as if it were a category.
    wide row    A row with one extra value for each learned distance between two columns.
    shared      A value that enough people have for a model to store it.
"""

from undiffuse.kinds.table.kind import TableKind

KIND = TableKind()
