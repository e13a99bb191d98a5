"""Signing in to a server. Authlib and keyring are imported only by the steps that use them."""
