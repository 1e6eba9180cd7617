"""Tables: files as people save them, what their columns mean, and the codec of their rows."""
