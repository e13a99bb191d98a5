"""Tool search: a short list, with every other tool behind a search."""
