"""What scripts/bench runs. docs/dev/benchmarks.md gives the method."""
