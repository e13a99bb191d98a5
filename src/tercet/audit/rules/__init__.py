"""The rules of `tercet check`, one module to a group."""
