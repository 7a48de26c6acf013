"""The SQL scripts in tests/workloads."""

from support import ROOT

WORKLOADS = ROOT / "tests" / "workloads"
MIX = "plain@800 early_id@50 late_write@40 rollback@40 bulk@10 prepared@57 slow@3"
# The options that give pgbench the writers that commit out of order.
MIXED_WRITERS = [f"--file={WORKLOADS}/mixed/{script.replace('@', '.sql@')}" for script in MIX.split()]


def prepare_for_mixed_writers(db):
    db.execute("DROP TABLE t;" + (WORKLOADS / "mixed" / "schema.sql").read_text())


def end_mixed_writers(db):
    """After pgbench was killed: ends its sessions, and commits what they had prepared."""
    db.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE application_name = 'pgbench'")
    for name in db.column("SELECT gid FROM pg_prepared_xacts"):
        db.execute("COMMIT PREPARED %s", name)
