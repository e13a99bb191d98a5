"""The one client, used by tests, commands and the workbench."""
