"""What the tests of `capture = "trigger"` share."""

from support.events import watch

# Every setting that changes the text of a value.
ODD_SETTINGS = """
    SET TimeZone = 'Asia/Kathmandu'; SET DateStyle = 'German, DMY'; SET IntervalStyle = 'iso_8601';
    SET extra_float_digits = -10; SET bytea_output = 'escape'; SET standard_conforming_strings = off
"""


def install(db, rowcall, job="j", *options):
    """Runs what `rowcall capture` prints, in that session."""
    db.execute(rowcall.run("capture", job, *options).stdout)


def capture(db, rowcall, **keys):
    """Job `j` wants every change of `t` from its trigger, and has made its first poll."""
    watch(rowcall, capture="trigger", **keys)
    install(db, rowcall)
    rowcall.once()


def logs(db):
    return db.column("SELECT 'rowcall_capture.' || viewname FROM pg_views WHERE schemaname = 'rowcall_capture'")


def logged(db):
    """The text of every entry in every log."""
    return [entry for log in logs(db) for entry in db.column(f"SELECT l::text FROM {log} l WHERE position > 0")]
