"""The jobs, one for each command. A job takes and returns `ModelParts`, and prints nothing.

It picks a kind, a recipe and a backbone once, and then only calls them.
"""
