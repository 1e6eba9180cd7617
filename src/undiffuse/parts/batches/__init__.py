"""Which items a batch holds, and how they are cut. A batch depends on the seed and its number."""
