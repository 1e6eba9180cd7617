"""The sections that `evaluate` adds to the report on a model of arrays."""
