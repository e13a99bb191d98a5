"""`tercet dev`: a page on which to try a server, and see it as a model will."""
