"""An API's description as a server: how many are served, and at what cost."""
