"""Registry, dispatch and the three primitives, on revision 2026-07-28 alone."""
