"""What scripts/soak runs. docs/dev/benchmarks.md gives the method."""
