"""What the tests of the sql and lua sinks share."""

import re

from support import ROOT
from support.waiting import wait_until

DATABASES = {"shop": {"connection": {"secret": "shop-db"}}, "out": {"connection": {"secret": "shop-db-writer"}}}


def configure_action(rowcall, sink, **job):
    """Job `j` reads `t` from the beginning, for a sink that writes as the role `writer`."""
    job = {"database": "shop", "start": "beginning"} | job
    rowcall.configure_job(sink={"database": "out"} | sink, databases=DATABASES, **job)


def create_missing_tables(db, rowcall):
    """Runs the DDL that `check` prints."""
    done = rowcall.run("check", code=None)
    hints = re.findall(r"hint: (CREATE TABLE .*)", done.stdout + done.stderr)
    assert hints, done
    for ddl in hints:
        db.execute(ddl)


def sql_in_comments(example):
    """The statements that are indented in the comments of conf/`example`."""
    lines = re.findall(r"^#   (.*)", (ROOT / "conf" / example).read_text(), re.MULTILINE)
    return "\n".join(lines).split(";")[:-1]


def failures(rowcall):
    return sorted(run["error"] for run in rowcall.runs("--status", "failed"))


def kill_between_commit_and_record(db, rowcall, table):
    """Starts the agent and kills it while its COMMIT of a row of `table` is waiting, then lets that finish."""
    db.execute(f"""
        CREATE FUNCTION wait() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN PERFORM pg_advisory_xact_lock(1); RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER wait AFTER INSERT ON {table} INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION wait();
        SELECT pg_advisory_lock(1)""")
    rowcall.start()
    waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'advisory' AND datname = current_database()"
    wait_until(lambda: db.value(f"SELECT EXISTS ({waiting})"), "the commit")
    rowcall.kill()
    db.execute("SELECT pg_advisory_unlock(1)")
    wait_until(lambda: db.value(f"SELECT count(*) FROM {table}"), "the commit to end")
