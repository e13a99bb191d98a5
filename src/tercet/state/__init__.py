"""What outlives a request: the store, and the sealing, claims and handles built on it."""
