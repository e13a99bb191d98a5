"""Review, version and pin any server, over one plain catalogue."""
