"""The programs under test. Each runs as a script and is set up by `BENCH_*` variables."""
