"""An HTTP API as a source of tools, from its OpenAPI description."""
