"""Count a table's rows in people, so that a model stores nothing that only a few people share."""
