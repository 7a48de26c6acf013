"""Tables, writers, migrations and faults drawn from one seed, and judged by the tables themselves.

Each seed has two trials: event_trial.py judges every event of one job, and receiver_trial.py judges what receivers
hold in the end. See docs/testing.md.
"""
