"""The rewrite. Each module's `move` looks through one file for one subject."""
