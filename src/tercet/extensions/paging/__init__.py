"""Sends a result that is too large for a model in pages."""
