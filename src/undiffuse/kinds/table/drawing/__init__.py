"""Draw rows that obey a table's rules and the user's conditions, with either head."""
