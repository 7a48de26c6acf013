"""What scripts/soak runs. docs/performance.md gives the method."""
