"""Saving and loading model folders. Each format has a frozen schema and a migration."""
