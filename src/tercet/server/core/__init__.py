"""What every request uses: the request, its result, the catalogue and the runtime."""
