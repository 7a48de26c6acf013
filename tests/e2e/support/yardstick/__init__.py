"""A table, writers and faults drawn from one seed, and judged by the table itself. See docs/testing.md."""
