"""Code that all kinds of arrays share: items with channels, and up to three spatial axes."""
