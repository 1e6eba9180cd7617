"""Drawing rows that keep a table's rules and the user's conditions, with either head."""
