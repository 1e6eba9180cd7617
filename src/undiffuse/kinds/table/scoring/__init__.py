"""The `likelihood` command for tables: each row's score, key and most surprising column."""
