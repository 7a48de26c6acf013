"""What the tests of changes, conditions and timing share."""

import json
import time
from datetime import datetime

from support.actions import sql_in_comments


def watch(rowcall, **keys):
    """Job `j` wants every change of `t`, by default without a cursor, and writes whole events."""
    sink = rowcall.file_sink(body="{{ $Event }}")
    rowcall.configure_job(sink=sink, **{"cursor": None, "events": "*"} | keys)


def take(rowcall):
    """What the file sink has written since the last call. Not for use while the agent is writing."""
    rows = rowcall.rows()
    rowcall.output_file.unlink(missing_ok=True)
    return rows


def poll(rowcall, **options):
    """What one `run --once` delivers."""
    rowcall.once(**options)
    return take(rowcall)


def brief(events, column="v"):
    """Each event as (kind, the column's old value, its new value)."""
    return [(e["event"], e["data"]["oldData"].get(column), e["data"]["newData"].get(column)) for e in events]


def changes(rowcall, column="v", **options):
    return brief(poll(rowcall, **options), column)


def set_up_example(db, rowcall, name, substitutions=None):
    """Makes the example's tables, and has it write to what rows() reads."""
    for statement in sql_in_comments(name):
        db.execute(statement)
    rowcall.use_example(name, {"/var/lib/rowcall/out.jsonl": rowcall.output_file} | (substitutions or {}))


def explain(rowcall, job, row, old=None, event=None):
    """What `rowcall test` says: its labelled lines, and all that it shows of the sinks under "sinks"."""
    words = ["--row", json.dumps(row)] + (["--old", json.dumps(old)] if old else [])
    words += ["--event", event] if event else []
    head, _, sinks = rowcall.run("test", job, *words).stdout.partition("\n\n")
    return {line[:7].strip(": "): line[7:] for line in head.splitlines()} | {"sinks": sinks}


def set_clock(rowcall, moment):
    """Moves the agent's clock to an ISO 8601 time, from which it runs on."""
    shown = time.time() + int((rowcall.folder / "clock").read_text()) / 1000
    rowcall.advance_clock(datetime.fromisoformat(moment).timestamp() - shown)


def planned(rowcall):
    return [run["next_try"] for run in rowcall.runs("--status", "queued")]


def skips(rowcall):
    return [run["error"] for run in rowcall.runs("--status", "skipped")]
