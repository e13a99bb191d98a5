"""From a function's signature to its schemas, its arguments and its checked results."""
