"""Files on disk: staged outputs, free space, the cache, and arrays that are read on demand."""
