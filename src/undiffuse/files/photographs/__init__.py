"""Folders of photographs, which come in any size and are decoded once."""
