"""Missing values that are not NaN: declared fill values, valid ranges, and markers such as -999."""
