"""Bytes in and out: stdio, in process, and Streamable HTTP."""
