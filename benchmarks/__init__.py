"""Measurements of Tercet. `python -m benchmarks` compares it with its peers."""
