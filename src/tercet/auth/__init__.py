"""From tokens to callers."""
