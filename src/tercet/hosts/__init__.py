"""Putting a server in front of a model: host settings, permission rules and the connector."""
