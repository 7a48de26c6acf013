"""Tables, writers, migrations and faults drawn from one seed, and judged by the tables themselves.

Each seed has three trials: event_trial.py judges every event of one job, capture_trial.py every step of every row,
and receiver_trial.py what receivers hold in the end. See docs/dev/testing.md.
"""
