"""Sources that stand for something outside the server."""
