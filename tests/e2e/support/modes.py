"""One job of each mode on the same table, by its name and by a pattern, so that one test tries them all."""

from support.events import brief
from support.waiting import wait_for_value

MODES = {
    "inserts-by-id": {"cursor": "id"},
    "inserts-by-ts": {"cursor": "ts"},
    "inserts": {"cursor": None},
    "changes-by-id": {"cursor": "id", "events": "*"},
    "changes-by-ts": {"cursor": "ts", "events": "*"},
    "changes": {"cursor": None, "events": "*"},
}
TABLES = {"": "t", "-pattern": "pub*.t"}


def inserted(*values):
    return [("insert", None, value) for value in values]


def deleted(*values):
    return [("delete", value, None) for value in values]


def problems(rowcall, job=None):
    """All that `status` says against the job, as one text. It is empty for a healthy job."""
    status = rowcall.job_status(job)
    assert status["healthy"] == (not status["problems"])
    return "\n".join(f"{each['cause']}; {each['cure']}" for each in status["problems"])


class EveryMode:
    """The jobs watch `t` with the further `keys`, and each writes whole events to a file of its own."""

    def __init__(self, rowcall, **keys):
        self.rowcall = rowcall
        self.jobs = {mode + by: MODES[mode] | {"table": table} for mode in MODES for by, table in TABLES.items()}
        self._taken = dict.fromkeys(self.jobs, 0)
        rowcall.configure(
            jobs={name: rowcall.job(sinks=name, **mode | keys) for name, mode in self.jobs.items()},
            sinks={name: rowcall.file_sink(path=name, body="{{ $Event }}") for name in self.jobs},
        )

    @classmethod
    def started(cls, rowcall, **keys):
        """After their first poll, which fires nothing."""
        jobs = cls(rowcall, **keys)
        jobs.expect()
        return jobs

    def poll(self):
        """One `run --once` at which no safety sweep is due. It may fail."""
        self.rowcall.once(code=None)

    def sweep(self):
        """Makes a sweep due. Without a service, a `run --once` then does it."""
        self.rowcall.advance_clock(301)
        if not (self.rowcall.service and self.rowcall.service.running()):
            self.poll()

    def events(self, job):
        """What the job has sent since the last expect()."""
        return self.rowcall.rows(job)[self._taken[job] :]

    def unwell(self):
        return {job["name"]: job["problems"][0]["cause"] for job in self.rowcall.status()["jobs"] if not job["healthy"]}

    def watches_changes(self, job):
        return "events" in self.jobs[job]

    def expect(self, *expected, column="v"):
        """After a sweep all jobs are healthy, and have sent just these events, as brief() gives them, in any order.

        A job that watches only inserts has sent only those.
        """

        def differences():
            found = {}
            for job in self.jobs:
                due = [each for each in expected if each[0] == "insert" or self.watches_changes(job)]
                sent = brief(self.events(job), column)
                if sorted(sent, key=str) != sorted(due, key=str):
                    found[job] = f"{len(sent)} events for {len(due)}: {sent[:6]}"
            return found

        self.sweep()
        if self.rowcall.service and self.rowcall.service.running():
            wait_for_value(differences, {})
            wait_for_value(self.unwell, {})
        wrong = differences() | self.unwell()
        assert not wrong, "\n".join(f"{job}: {what}" for job, what in wrong.items())
        self._taken = {job: self._taken[job] + len(self.events(job)) for job in self.jobs}

    def expect_arrived_or_unwell(self, *values):
        """After a sweep, the inserts and updates of each healthy job have just these values of `v`."""
        self.sweep()
        unwell = self.unwell()
        healthy = [job for job in self.jobs if job not in unwell]
        sent = {job: sorted(new for _, _, new in brief(self.events(job)) if new) for job in healthy}
        assert sent == dict.fromkeys(sent, sorted(values))


def deliver_some_rows(db, rowcall, **keys):
    """Returns jobs that began after "old 1" to "old 20", and have since sent "sent 1" to "sent 20"."""
    db.insert(*numbered("old", 20))
    jobs = EveryMode.started(rowcall, **keys)
    db.insert(*numbered("sent", 20))
    jobs.expect(*inserted(*numbered("sent", 20)))
    return jobs


def numbered(word, count):
    return [f"{word} {number}" for number in range(1, count + 1)]


# What a table may hold when it is moved: each gives the started jobs, and the changes that no poll has seen yet.


def with_unseen_changes(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'sent 5'; DELETE FROM t WHERE v = 'old 5'")
    db.insert("waiting")
    return jobs, [("update", "sent 5", "edited"), *deleted("old 5"), *inserted("waiting")]


def with_the_newest_row_edited(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("UPDATE t SET v = 'edited' WHERE v = 'sent 20'")
    return jobs, [("update", "sent 20", "edited")]


def emptied(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("DELETE FROM t")
    jobs.expect(*deleted(*numbered("old", 20), *numbered("sent", 20)))
    return jobs, []


def never_filled(db, rowcall):
    return EveryMode.started(rowcall), []


CONTENTS = [with_unseen_changes, with_the_newest_row_edited, emptied, never_filled]


def assert_goes_on(db, jobs, unseen):
    """Right after a move that kept the rows: only what was written around it fires, now and later."""
    db.insert("after")
    jobs.expect(*unseen, *inserted("after"))
    db.execute("UPDATE t SET v = 'after, edited' WHERE v = 'after'")
    db.insert("later")
    jobs.expect(("update", "after", "after, edited"), *inserted("later"))
