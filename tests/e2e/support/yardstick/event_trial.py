"""One job of any kind on a table of any kind, through migrations, edits and faults. The oracle judges each event."""

import contextlib

from support.waiting import wait_until
from support.yardstick import migrations
from support.yardstick.oracle import EXCLUDED, Job, Oracle
from support.yardstick.table import Table
from support.yardstick.trial import Trial
from support.yardstick.writers import Writers

ALL = ("insert", "update", "delete")
EVENTS = [("insert",)] * 4 + [ALL] * 4 + [("insert", "update"), ("insert", "delete"), ("update",), ("update", "delete")]
LEVELS = [None, None, None, (0, 1, 2), (1, 2, 3), (0, 3)]
LAST_POLLS = 3  # One may end a sweep that was cut short, and one may be needed to notice that the server went back.


class EventTrial(Trial):
    STEPS = 40
    REQUESTS = 16

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.db = self.cluster.create_database()
        icu = self.db.execute("SELECT 1 FROM pg_collation WHERE collname = 'sv-x-icu'")
        self.table = Table(self.random, bool(icu))
        self.columns = self.table.columns
        self.writers = Writers(self.random, self.db, self.table)
        self.oracle = self.copy = None
        self.went_back = False  # The server, or a sequence.
        # Since the last verdict. A column that was renamed in a table that was then replaced has no identity left.
        self.renamed = self.replaced = False

    def close(self):
        self.db.close()

    def set_up(self):
        random = self.random
        self.note(f"table: {self.table}")
        is_missing = random.random() < 0.07
        if not is_missing:
            self.fill_table()

        self.name = random.choice(["y", "y", "pub*.y"])
        self.lookback = random.choice([0, 0, None])
        self.sweep = "100ms" if self.as_service else random.choice([0, None])
        cursor = self.table.cursor and "c"
        self.job = Job(cursor, random.choice(EVENTS), random.choice(LEVELS), random.choice([None, self.some_columns()]))
        self.agent.secret("shop-db", self.db.dsn())
        self.configure(f"start, {'as a service' if self.as_service else 'with run --once'}")
        if is_missing:
            self.count(self.start_without_table)
            self.start_without_table()
        else:
            self.start_job()
        if self.as_service:
            self.agent.start()

        anytime = [
            [self.add_column, self.add_column, self.fill_column],
            [self.swap, self.swap, self.widen, self.widen, self.rewrite, self.dump_and_restore],
            self.server_operations(),
        ]
        between_polls = [
            [self.rename_column, self.rename_column, self.drop_column],
            [self.edit_cursor, self.edit_events, self.edit_where, self.edit_columns],
            [self.kill_agent, self.kill_agent, self.promotion],
            [self.lossy_crash, self.restore, self.lossy_failover],
            [self.restart_identity]
            + [self.crash_while_unlogged] * (not self.table.partitions)
            + [self.reuse_key] * 2 * (self.table.key_columns == ["c"]),
        ]
        return self.draw_operations(anytime, between_polls)

    def fill_table(self):
        random = self.random
        self.db.execute(self.table.create())
        if random.random() < 0.85:
            self.note(self.writers.insert(random.choice([1, 30, 30, 30, 30, 100, 2500])))
        if random.random() < 0.1:
            self.take_copy()
            self.note(self.writers.insert())
        if self.table.counted and random.random() < 0.2:
            self.note(self.writers.stray())
        if random.random() < 0.3:
            self.note(self.writers.begin())
            self.note(self.writers.insert())

    def configure(self, line):
        """Writes the job, with the names that its columns have now."""
        job, names = self.job, self.columns.names
        keys = {"table": self.name, "cursor": job.cursor, "events": list(job.events)}
        keys |= {"sweep": self.sweep, "lookback": self.lookback} if job.cursor else {}
        keys |= {"where": f"{names['level']} IN {job.levels}"} if job.levels else {}
        if job.columns:
            keys |= {"columns": [names.get(column, column) for column in job.columns]}
        else:
            keys |= {"exclude_columns": [names[EXCLUDED]]}
        self.note(f"{line}: {', '.join(f'{key} = {value}' for key, value in keys.items() if value is not None)}")
        self.agent.configure_job(self.agent.file_sink(body="{{ $Event }}"), **keys)

    def new_oracle(self):
        if self.oracle:
            self.counts += self.oracle.judged
        self.oracle = Oracle(self.db, self.table, self.agent.output_file, self.job, len(self.history))

    def start_job(self):
        self.new_oracle()
        if self.random.random() < 0.4:
            self.count(self.write_during_first_read)
            self.write_during_first_read()
        else:
            self.agent.once()

    def start_without_table(self):
        self.note("poll, and only then make the table")
        self.once()
        self.db.execute(self.table.create())
        self.new_oracle()
        self.write()

    def write_during_first_read(self):
        self.oracle.begins_by_copying()
        with self.in_mid_poll(self.random.randint(1, 4), after_log="watching") as process:
            assert "watching" in process.log(), process.log()
            for _ in range(self.random.randint(1, 3)):
                self.write()
            if self.random.random() < 0.3:
                self.note("kill the agent")
                self.kills += 1
                process.kill()
                self.write()
        # What a rewrite of the table has written cannot be told from changes until the copy is whole.
        self.note("poll")
        self.agent.once()

    def observe(self):
        if self.oracle:
            self.oracle.observe(len(self.history))

    def write(self):
        self.did(self.random.choice(self.writers.mix)())

    def reconnect(self):
        self.writers.reconnect()
        self.observe()

    # Migrations

    def before_migration(self):
        """A migration would wait for open transactions. A copy from before it would have other columns."""
        for line in self.writers.finish():
            self.did(line)
        self.copy = None

    def migrate(self, sql, line=None):
        self.before_migration()
        self.db.execute(sql)
        self.did(line or sql)

    def add_column(self):
        self.before_migration()
        self.migrate(self.columns.add())
        if self.random.random() < 0.6:
            self.count(self.fill_column)
            self.fill_column()

    def fill_column(self):
        self.before_migration()
        if not self.columns.added():
            self.migrate(self.columns.add())
        self.migrate(self.columns.fill(self.writers.some_rows()))

    def rename_column(self):
        self.before_migration()
        column = self.random.choice(list(self.columns.names))
        self.renamed = True
        self.lose_name(column, self.columns.rename)

    def drop_column(self):
        if not self.columns.added():
            self.add_column()
            self.poll()
        self.before_migration()
        self.lose_name(self.random.choice(self.columns.added()), self.columns.drop)

    def lose_name(self, column, migration):
        """If the job names the column, it must be unwell until it is edited."""
        name = self.columns.names[column]
        self.migrate(migration(column))
        if column not in (self.job.columns or ()) and not (column == "level" and self.job.levels):
            return
        self.write()
        if self.random.random() < 0.5:
            self.note("poll, with the old name in the job")
            self.agent.advance_clock(301)
            if not self.as_service:
                self.agent.once(code=1)

            def is_unwell():
                job = self.agent.job_status()
                return job["state"] == "stopped" or any(name in each["cause"] for each in job["problems"])

            wait_until(is_unwell, f"a problem that names {name}", **{} if self.as_service else {"timeout": 0})
        columns = self.job.columns and tuple(each for each in self.job.columns if each in {"tag", *self.columns.names})
        self.edit(columns=columns)

    def swap(self):
        self.before_migration()
        self.replaced = True
        rows = f"NOT ({self.writers.some_rows()})" if self.random.random() < 0.3 else "true"
        added = [self.columns.add()] if self.random.random() < 0.3 else []
        line = "; ".join([f"create, copy the rows where {rows}, and rename", *added])
        self.migrate(";".join([migrations.swap(self.db, "y", rows), *added]), line)

    def widen(self):
        self.migrate(self.table.widen(self.random))

    def rewrite(self):
        self.migrate(migrations.rewrite(self.random, "y"))

    def dump_and_restore(self):
        if self.table.partitions:  # What pg_dump --clean writes for their primary keys fails.
            return self.swap()
        self.replaced = True
        super().dump_and_restore()
        self.writers.reconnect()

    def pg_upgrade(self):
        self.replaced = True  # It keeps the columns' numbers, but a client cannot tell it from a dump, which does not.
        super().pg_upgrade()

    def move_by_dump(self):
        self.replaced = True
        super().move_by_dump()

    # Keys that come again

    def restart_identity(self):
        self.went_back = True
        self.migrate("TRUNCATE y RESTART IDENTITY")
        self.writers.reconnect()

    def crash_while_unlogged(self):
        self.migrate("ALTER TABLE y SET UNLOGGED")
        self.write()
        self.glance()
        self.with_server("crash the server, which empties the table", lambda: self.cluster.restart(crash=True))
        self.did(self.writers.insert())
        self.glance()
        self.migrate("ALTER TABLE y SET LOGGED")

    def reuse_key(self):
        """As `max(id) + 1` does. Only a poll in between makes it more than an update."""
        self.did(self.writers.insert(1))
        self.before_migration()
        self.catch_up()
        value = self.db.value("DELETE FROM y WHERE c = (SELECT max(c) FROM y) RETURNING quote_literal(c)")
        self.did(f"delete the row with c = {value}")
        for _ in range(1 + self.as_service):  # A service's poll may have begun before the delete.
            self.glance()
        self.did(self.writers.insert(1, f"{value}::{self.table.cursor}") + " in its place")

    # Edits of the job

    def edit(self, **changes):
        self.job = self.oracle.job = self.job._replace(**changes)
        self.configure("edit the job")
        self.observe()
        self.load_config()

    def edit_to_another(self, key, choices):
        others = [choice for choice in choices if choice != getattr(self.job, key)]
        self.edit(**{key: self.random.choice(others or choices)})

    def some_columns(self):
        return ("tag", *(each for each in self.columns.names if each != EXCLUDED and self.random.random() < 0.7))

    def edit_cursor(self):
        self.edit_to_another("cursor", [None, *self.table.possible_cursors])

    def edit_events(self):
        self.edit_to_another("events", EVENTS)

    def edit_where(self):
        self.edit_to_another("levels", LEVELS)

    def edit_columns(self):
        self.edit_to_another("columns", [None, self.some_columns()])

    # Standbys, and faults that lose commits

    def promotion(self):
        self.note("the server comes back as a standby that has everything")
        self.cluster.stop()
        self.cluster.add_file("data/standby.signal", "")
        self.cluster.start()
        self.promote()

    def promote(self):
        self.reconnect()
        if self.random.random() < 0.5:
            self.glance()
        self.with_server("promote it", self.cluster.promote)

    def take_copy(self):
        if self.random.random() < 0.3:
            self.note("restart the server, and copy its folder meanwhile")
            self.copy = self.cluster.cold_copy()
            self.reconnect()
        else:
            self.note("take a base backup")
            self.copy = self.cluster.base_backup()

    def get_ahead_of_a_copy(self):
        if not self.copy or self.random.random() < 0.6:
            self.take_copy()
        for _ in range(self.random.randint(1, 5)):
            self.write()
        self.glance()

    def go_back(self):
        self.went_back = self.interrupted = True
        self.oracle.rewinds += 1

    def restore(self):
        self.get_ahead_of_a_copy()
        self.go_back()
        self.with_server("restore the last copy", lambda: self.cluster.restore(self.copy))

    def lossy_failover(self):
        self.get_ahead_of_a_copy()
        self.note("crash the server; a standby that has only the last copy takes its address")
        self.cluster.restore(self.copy, standby=True)
        self.go_back()
        self.promote()

    def lossy_crash(self):
        self.note("hold up the WAL writer, with synchronous_commit = off")
        with self.cluster.losing_commits():
            self.db.execute("SET synchronous_commit = off")
            for _ in range(self.random.randint(1, 4)):
                self.did(self.writers.insert(self.random.choice([1, 40, 100])))
            self.glance()
            self.note("kill the WAL writer")
        self.go_back()
        self.reconnect()

    # Polls and verdicts

    def glance(self):
        """A poll that is not judged yet. It may leave rows to a later sweep, or find a standby that is behind."""
        self.note("poll")
        if self.as_service:
            self.let_service_poll()
        else:
            self.once()

    def poll(self):
        if self.random.random() < (0.15 if self.as_service else 0.6 if self.job.has_copy else 0.35):
            self.catch_up()
        else:
            self.glance()

    def complaints(self, **options):
        return self.oracle.complaints(self.kills > 0, **options)

    def catch_up(self):
        """The job sees the table as it is now, and all its events so far are judged."""
        self.note("poll, five minutes later, and judge")
        if self.as_service:
            self.let_service_catch_up()
        for polls in range(1, LAST_POLLS + 1):
            self.agent.advance_clock(301)
            if failed := not self.once():
                break
            if not (complaints := self.complaints()) and polls > self.interrupted:
                break
        if failed:
            self.restart_unwell_job()
        else:
            assert not complaints, "\n".join(complaints)
            self.oracle.accept()
        self.interrupted = self.renamed = self.replaced = False
        if self.as_service:
            self.agent.start()

    def let_service_catch_up(self):
        """It must do so by itself. Only a `run --once` afterwards shows that nothing more was to come."""

        def is_done():
            self.check_service()
            return not self.complaints() or self.agent.job_status()["state"] == "stopped"

        self.agent.advance_clock(301)
        with contextlib.suppress(AssertionError):  # The complaints say more.
            wait_until(lambda: self.complaints(to_the_end=False) or is_done())
        job = self.agent.job_status()
        assert is_done() or self.may_be_unwell(job), "\n".join([f"the service is {job['state']}", *self.complaints()])
        self.agent.stop()

    def may_be_unwell(self, job):
        return job["state"] == "stopped" and self.went_back or not job["healthy"] and self.renamed and self.replaced

    def restart_unwell_job(self):
        """It must have had a cause, and have sent nothing false. It starts anew, so that later steps test something."""
        self.agent.once(code=1)
        job = self.agent.job_status()
        assert self.may_be_unwell(job), f"the job is {job['state']} without a cause: {job['error']}"
        assert job["error"] and job["hint"], f"the job is {job['state']} without a reason or a cure"
        assert not (complaints := self.complaints(to_the_end=False)), "\n".join(complaints)
        self.oracle.accept()
        self.counts["jobs that had cause to stop"] += 1
        self.configure(f"reset the job to now, since {job['error']}")
        self.agent.run("reset", "j", "--to", "now")
        self.agent.output_file.unlink(missing_ok=True)
        self.copy = None  # It may hold rows that were deleted since, which would be neither old nor new.
        self.new_oracle()
        self.agent.once()

    def finish(self):
        self.before_migration()
        self.catch_up()
        if self.as_service:
            self.agent.stop()
            self.as_service = False
        self.catch_up()  # It must add nothing.
        # Across a restart, an edit of the newest row may look like a restore.
        if any("across a restart" in each["cause"] for each in self.agent.job_status()["problems"]):
            self.counts["jobs that doubted a restart"] += 1
            self.agent.run("reset", "j", "--accept")
        self.agent.run("status", "--check")
        self.counts += self.oracle.judged
        self.counts["rows written"] += self.writers.next_tag - 1
