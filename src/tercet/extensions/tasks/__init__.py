"""Tasks: calls that answer at once with an id, which the client polls."""
