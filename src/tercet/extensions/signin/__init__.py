"""`SignIn`: an authorization server for MCP clients, in front of the users' own provider."""
