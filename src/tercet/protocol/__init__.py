"""Wire types, errors, header rules and URI templates. No I/O."""
