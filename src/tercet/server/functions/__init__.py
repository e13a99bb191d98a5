"""Python functions as tools, resources and prompts."""
