"""Lifts handshake-era requests into the stateless form, and lowers the results."""
