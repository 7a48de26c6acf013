"""One job with `capture = "trigger"`. The oracle is what each statement returns: every step of every row."""

import collections
import itertools
import json
import re
from decimal import Decimal

from support.capture import ODD_SETTINGS, install, logged
from support.waiting import wait_until
from support.yardstick.trial import Trial

TABLE = """
    CREATE TABLE y (id int PRIMARY KEY, n int NOT NULL, note_0 text, secret_0 text DEFAULT 'hidden',
                    at timestamptz DEFAULT clock_timestamp(), ratio float8 DEFAULT random(),
                    span interval DEFAULT '1 day 2 s', bytes bytea DEFAULT 'x') {};
    CREATE FUNCTION as_polled(anyelement) RETURNS text LANGUAGE sql AS 'SELECT row_to_json($1)::text'
    SET TimeZone = 'UTC' SET IntervalStyle = 'postgres' SET extra_float_digits = 3 SET bytea_output = 'hex';
"""
IDS = 30


def comparable(row):
    """A renamed column keeps the start of its name. The members stay in their order."""
    return [(re.sub(r"_\d+$", "", name), value) for name, value in row.items()]


class Writer:
    """An open transaction, and the steps that it has made."""

    def __init__(self, session, role, actor):
        self.session, self.steps, self.ids, self.prepared = session, [], set(), None
        session.execute("BEGIN")
        if actor:
            session.execute(f"SET LOCAL rowcall.actor = '{actor}'")
        self.author = (int(session.value("SELECT pg_current_xact_id()")), role, actor)


class CaptureTrial(Trial):
    STEPS = 60
    REQUESTS = 25

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.db = self.cluster.create_database()
        self.agent.secret("shop-db", self.db.dsn())
        self.numbers = itertools.count(1)
        self.open = []
        self.expected = collections.defaultdict(list)  # By id, the events since the last reset.
        self.judged = 0  # The lines of the file from before that.
        self.columns = {"note": "note_0", "secret": "secret_0"}
        self.extras = []
        self.awaits_first_rows = False
        self.is_partitioned = self.random.random() < 0.4
        self.excludes = self.random.random() < 0.5
        self.has_where = self.random.random() < 0.4
        self.ids = IDS

    def close(self):
        self.db.close()

    def set_up(self):
        self.db.execute(TABLE.format("PARTITION BY RANGE (id)" * self.is_partitioned))
        if self.is_partitioned:
            self.db.execute(f"CREATE TABLE y0 PARTITION OF y FOR VALUES FROM (0) TO ({IDS // 2})")
            self.db.execute(f"CREATE TABLE y1 PARTITION OF y FOR VALUES FROM ({IDS // 2}) TO ({IDS})")
        self.db.execute(f"INSERT INTO y (id, n) SELECT g, g FROM generate_series(0, {IDS - 1}, 2) g")
        job = {
            "start": self.random.choice(["now", "beginning"]),
            "where": "n % 3 <> 0" if self.has_where else None,
            "exclude_columns": ["secret_0"] if self.excludes else None,
            "max_rows_per_poll": self.random.choice([None, None, 4]),
        }
        self.note(f"the job has {job}; the table is{' not' * (not self.is_partitioned)} partitioned")
        sink = self.agent.file_sink(body="{{ $Event }}")
        self.agent.configure_job(sink, table="y", cursor=None, events="*", capture="trigger", **job)
        install(self.db, self.agent)
        if job["start"] == "beginning":
            self.expect_all_rows()
        assert self.once()
        if self.as_service:
            self.agent.start()
        migrations = [self.add_column, self.drop_column, self.run_sql_again]
        storage = [self.truncate] + [self.add_partition] * self.is_partitioned
        gaps = [self.write_without_trigger, self.empty_log_by_hand, self.restore_older_backup]
        dumps = [self.dump_and_restore] * (not self.is_partitioned)  # pg_dump --clean cannot drop those.
        between_polls = [[self.kill_agent], [self.rename_column, self.rewrite], self.server_operations(), gaps, dumps]
        return self.draw_operations([migrations, storage], between_polls)

    # The oracle

    def row_in(self, text):
        row = text and json.loads(text, parse_float=Decimal)
        if not row or (self.has_where and row["n"] % 3 == 0):
            return None
        return {name: value for name, value in row.items() if not (self.excludes and name.startswith("secret"))}

    def expect(self, before, after, author):
        old, new = self.row_in(before), self.row_in(after)
        if old and new and old["id"] == new["id"]:
            events = [("update", old, new)]
        else:
            events = [("delete", old, {})] * bool(old) + [("insert", {}, new)] * bool(new)
        for kind, old, new in events:
            self.expected[(new or old)["id"]].append((kind, comparable(old), comparable(new), author))

    def expect_all_rows(self):
        self.awaits_first_rows = True
        for row in self.db.column("SELECT as_polled(y) FROM y"):
            self.expect(None, row, None)

    def delivered(self):
        """Only a killed agent repeats an event, and then under the same id."""
        by_id, steps = {}, collections.defaultdict(list)
        for event in self.agent.rows()[self.judged :]:
            old, new = event["data"]["oldData"], event["data"]["newData"]
            made = event.get("transaction")
            step = (event["event"], comparable(old), comparable(new), made and (made["id"], made["user"], made["actor"]))
            if event["id"] in by_id:
                assert self.kills and by_id[event["id"]] == step, f"the id {event['id']} has come twice"
            else:
                by_id[event["id"]] = step
                steps[(new or old)["id"]].append(step)
        return steps

    def is_caught_up(self):
        before = len(self.agent.rows())
        if self.as_service:
            self.let_service_poll()
            job = self.agent.job_status()
            assert job["state"] != "stopped", job["problems"]
            return job["state"] == "ok" and sum(map(len, self.delivered().values())) >= sum(map(len, self.expected.values()))
        assert self.once(), self.agent.job_status()["problems"]
        return len(self.agent.rows()) == before and self.agent.job_status()["lag_seconds"] == 0

    def judge(self):
        self.note("catch up")
        self.awaits_first_rows = False
        try:
            wait_until(self.is_caught_up, "the job to catch up", timeout=120)
        except AssertionError as error:
            self.note(str(error))
            self.compare()
            raise
        self.compare()
        self.counts["judgements"] += 1

    def compare(self):
        found = self.delivered()
        for id in sorted(found.keys() | self.expected.keys()):
            for step, (got, wanted) in enumerate(itertools.zip_longest(found[id], self.expected[id]), 1):
                assert got == wanted, f"step {step} of row {id} is\n{got}\nand should be\n{wanted}"

    def finish(self):
        self.before_migration()
        self.judge()
        self.counts["events"] += len(self.agent.rows())

    def observe(self):
        if self.excludes:
            assert not any("hidden" in entry for entry in logged(self.db)), "an excluded value is in the log"

    def poll(self):
        if self.random.random() < 0.2:
            return self.judge()
        self.note("poll")
        if self.as_service:
            self.let_service_poll()
        else:
            assert self.once(), self.agent.job_status()["problems"]

    # Writers. None waits for another, since each keeps to ids that no other open one has touched.

    def write(self):
        if self.open and self.random.random() < 0.35:
            return self.end(self.random.choice(self.open), commits=self.random.random() < 0.85)
        active = [writer for writer in self.open if not writer.prepared]
        if not active or (len(self.open) < 3 and self.random.random() < 0.5):
            active = [self.begin()]
        writer = self.random.choice(active)
        for _ in range(self.random.randint(1, 4)):
            self.make_step(writer)
        if self.random.random() < 0.15:
            writer.prepared = f"late {next(self.numbers)}"
            self.note(f"prepare {writer.author}")
            writer.session.execute(f"PREPARE TRANSACTION '{writer.prepared}'")
        elif self.random.random() < 0.5:
            self.end(writer)

    def begin(self):
        role = self.random.choice(["admin", "writer"])
        session = self.db.session(role)
        if self.random.random() < 0.5:
            session.execute(ODD_SETTINGS)
        self.open.append(Writer(session, role, self.random.choice([None, "ann", "bob"])))
        return self.open[-1]

    def make_step(self, writer):
        held = set().union(*(other.ids for other in self.open if other is not writer))
        free = [id for id in range(self.ids) if id not in held]
        if len(free) < 4:
            return
        *ids, other = self.random.sample(free, self.random.randint(2, 4))
        writer.ids |= {*ids, other}
        chosen, number = f"ARRAY{ids}", next(self.numbers)
        returning = "FROM y o WHERE o.id = y.id AND {} RETURNING as_polled(o), as_polled(y)"
        statement = self.random.choice(
            [
                f"INSERT INTO y (id, n) SELECT unnest({chosen}), {number} ON CONFLICT DO NOTHING RETURNING NULL, as_polled(y)",
                f"UPDATE y SET n = y.n + 1, {self.columns['note']} = 'v{number}' " + returning.format(f"y.id = ANY ({chosen})"),
                "UPDATE y SET n = y.n + 3 " + returning.format(f"y.id = ANY ({chosen})"),
                f"UPDATE y SET id = {other} " + returning.format(f"y.id = {ids[0]} AND NOT EXISTS (SELECT FROM y WHERE id = {other})"),
                f"DELETE FROM y WHERE id = {ids[0]} RETURNING as_polled(y), NULL",
            ]
        )
        saves, is_undone = self.random.choice([(False, False), (False, False), (True, False), (True, True)])
        self.note(f"{writer.author}{' in a savepoint' * saves}{' that is undone' * is_undone}: {statement}")
        if saves:
            writer.session.execute("SAVEPOINT s")
        steps = writer.session.execute(statement)
        if saves:
            writer.session.execute("ROLLBACK TO s" if is_undone else "RELEASE s")
        writer.steps += [] if is_undone else steps

    def end(self, writer, commits=True):
        word = "COMMIT" if commits else "ROLLBACK"
        self.open.remove(writer)
        if writer.prepared:
            self.db.execute(f"{word} PREPARED '{writer.prepared}'")
        else:
            writer.session.execute(word)
        writer.session.close()
        for before, after in writer.steps if commits else []:
            self.expect(before, after, writer.author)
            self.counts["steps"] += 1
        self.did(f"{word} {writer.author}")

    def before_migration(self):
        for writer in list(self.open):
            self.end(writer)

    def reconnect(self):
        self.open = [writer for writer in self.open if writer.prepared]
        self.db.reconnect()

    # The table

    def perform(self, operation):
        # A migration waits for the first rows, which no poll can deliver while another is held up.
        if self.awaits_first_rows and operation != self.write:
            self.count(operation)
            operation()
        else:
            super().perform(operation)

    def migrate(self, statement):
        self.before_migration()
        if self.awaits_first_rows:  # They have the columns of the time when they are read.
            self.judge()
        self.note(statement)
        self.db.execute(statement)

    def add_column(self):
        self.extras.append(f"extra{next(self.numbers)}")
        self.migrate(f"ALTER TABLE y ADD {self.extras[-1]} int DEFAULT 7")
        self.vouch_for_new_columns()

    def vouch_for_new_columns(self):
        """Once the excluded column has lost its name, the trigger logs no newer one, which may have had that name."""
        if self.excludes and self.extras and self.columns["secret"] != "secret_0":
            self.run_sql_again()

    def drop_column(self):
        if not self.extras:
            self.add_column()
            self.write()
        self.migrate(f"ALTER TABLE y DROP {self.extras.pop()}")

    def rename_column(self):
        which = self.random.choice(list(self.columns))
        later = f"{which}_{next(self.numbers)}"
        self.migrate(f"ALTER TABLE y RENAME {self.columns[which]} TO {later}")
        self.columns[which] = later
        self.vouch_for_new_columns()
        if self.excludes:  # After a restore, nothing would tell that the new name is the same column.
            self.judge()

    def run_sql_again(self):
        self.before_migration()
        self.note("run the SQL again")
        install(self.db, self.agent)

    def rewrite(self):
        self.run_sql_again()
        self.judge()
        self.migrate("VACUUM FULL y")

    def add_partition(self):
        self.migrate(f"CREATE TABLE y{self.ids} PARTITION OF y FOR VALUES FROM ({self.ids}) TO ({self.ids + IDS})")
        self.ids += IDS

    def truncate(self):
        self.before_migration()
        table = self.random.choice(["y", "y0"]) if self.is_partitioned else "y"
        self.db.execute(f"GRANT TRUNCATE ON {table} TO writer")
        writer = self.begin()
        writer.steps += writer.session.execute(f"SELECT as_polled(y), NULL FROM {table} y")
        self.note(f"TRUNCATE {table}")
        writer.session.execute(f"TRUNCATE {table}")
        self.end(writer)

    def restored(self, restore):
        """A trigger that chooses columns knows them by number, and so asks for its SQL afterwards."""
        restore()
        if self.excludes:
            self.run_sql_again()

    def pg_upgrade(self):
        self.restored(super().pg_upgrade)

    def move_by_dump(self):
        self.restored(super().move_by_dump)

    def dump_and_restore(self):
        self.restored(super().dump_and_restore)

    # Gaps

    def with_gap(self, line, cause, action):
        """The job must stop and say why. It is then reset, and has to send the whole table."""
        self.before_migration()
        self.judge()
        if self.as_service:
            self.agent.stop()
        self.note(line)
        action()
        assert not self.once(), "the job has gone on as if nothing had happened"
        (problem,) = self.agent.job_status()["problems"]
        assert cause in problem["cause"] and "rowcall reset" in problem["cure"], problem
        self.run_sql_again()
        self.note("reset the job to its beginning")
        self.agent.run("reset", "j", "--to", "beginning")
        self.judged = len(self.agent.rows())
        self.expected.clear()
        self.expect_all_rows()
        self.counts["gaps"] += 1
        if self.as_service:
            self.agent.start()

    def write_without_trigger(self):
        write = "ALTER TABLE y DISABLE TRIGGER USER; UPDATE y SET n = n + 1; ALTER TABLE y ENABLE TRIGGER USER"
        self.with_gap("write while the trigger is disabled", "dropped or disabled", lambda: self.db.execute(write))

    def empty_log_by_hand(self):
        def empty():
            tables = "SELECT oid::regclass::text FROM pg_class WHERE relkind = 'r' AND relname ~ '^j_.*_[0-2]$'"
            self.db.execute("UPDATE y SET n = n + 1; TRUNCATE " + ", ".join(self.db.column(tables)))

        self.with_gap("truncate the log by hand", "emptied by hand", empty)

    def restore_older_backup(self):
        def restore():
            backup = self.cluster.base_backup()
            self.db.execute("INSERT INTO y (id, n) VALUES (0, 1) ON CONFLICT (id) DO UPDATE SET n = y.n + 1")
            assert self.once()
            self.cluster.restore(backup)
            self.reconnect()
            self.db.execute("UPDATE y SET n = n + 1")

        self.with_gap("restore a backup that lacks a change which has fired", "lost commits", restore)
