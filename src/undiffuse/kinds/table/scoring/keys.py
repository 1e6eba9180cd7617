"""Copy the columns by which a user can find a scored row again."""

from contextlib import suppress

import pandas as pd

from undiffuse.errors import InputError
from undiffuse.files.columns.cells import Cells
from undiffuse.files.columns.inference import infer_kind
from undiffuse.files.columns.rows import Rows
from undiffuse.files.tables.indexes import is_row_numbers
from undiffuse.files.tables.sheet import tidy
from undiffuse.kinds.table.codec import TableCodec


def keys_of(rows: Rows, codec: TableCodec) -> pd.DataFrame:
    """Copy the index, the people's keys, and the first identifier that best tells rows apart.

    Any further identifiers, such as names and addresses, are left behind.
    """
    sheet, reading = rows.sheet, rows.cells[0].reading
    kinds = {tidy(column.name).lower(): column.kind for column in codec.columns}
    people = {name.lower() for key in codec.person.keys for name in key}
    read, places, counts = {cells.place for cells in rows.cells}, {*range(sheet.levels)}, {}
    for place, name in enumerate(tidy(name).lower() for name in sheet.cells.columns):
        if place in read:
            continue
        with suppress(InputError):  # A column that the model lacks need not be readable.
            cells = Cells(sheet, place, reading)
            if (kinds.get(name) or infer_kind(cells, rows.cells)) == "identifier":
                counts[place] = len(cells.distinct)
                places |= {place} if name in people else set()
    places |= {max(counts, key=counts.__getitem__)} if counts else set()
    keys = sheet.cells.iloc[:, sorted(places)]
    return keys.reset_index(drop=is_row_numbers(keys.index), allow_duplicates=True)
