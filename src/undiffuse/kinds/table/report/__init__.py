"""The sections that `evaluate` reports for a table: fidelity, rules and privacy."""
