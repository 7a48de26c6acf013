"""The server's count of the rows that were read from a table."""

import contextlib

from support.waiting import wait_until

# No test and no agent reads this catalog.
MARKER = "pg_seclabel"


def rows_read(db, table="t"):
    """A backend reports its counts as it ends. Before PostgreSQL 15 they show only later, but in order."""
    wait_until(lambda: not db.value("SELECT count(*) FROM pg_stat_activity WHERE usename = 'reader'"), "the run's end")
    marks = f"SELECT pg_stat_get_numscans('{MARKER}'::regclass)"
    earlier = db.value(marks)
    with contextlib.closing(db.session()) as session:
        session.execute(f"TABLE {MARKER}")
    wait_until(lambda: db.value(marks) > earlier, "the server's counts")
    return db.value(
        """SELECT pg_stat_get_tuples_returned(%s::regclass) + coalesce(sum(pg_stat_get_tuples_returned(indexrelid)), 0)
           FROM pg_index WHERE indrelid = %s::regclass""",
        table,
        table,
    )
