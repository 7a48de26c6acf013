"""Receivers that follow three related tables, through their own faults and an operator's commands. Each must end equal.

    the job "orders"            -> a Redis cache, a search index with `latest`, and a plain HTTP receiver
    "mirror", or one job each   -> a mirror of the three tables
    the recipe's job            -> a search index of documents made of the three
"""

import collections
import contextlib
import tomllib

from support import ROOT
from support.waiting import wait_until
from support.yardstick import migrations
from support.yardstick.migrations import by_identity
from support.yardstick.oracle import unlike
from support.yardstick.receivers import Cache, Mirror, PlainReceiver, SearchIndex, rows_by_key
from support.yardstick.shop import CREATE_VIEW, RECIPE, TABLES, Shop
from support.yardstick.trial import Trial

WHERE = {
    "orders": [None, None, "status <> 'void'", "deleted_at IS NULL", "id % 4 <> 1"],
    "order_lines": [None, None, "qty < 3", "deleted_at IS NULL"],  # A mirror of fewer parents would refuse children.
}
LAST_POLLS = 8  # Enough for every try of the default `retry`.


class ReceiverTrial(Trial):
    STEPS = 22
    POLLS = 0.2
    REQUESTS = 60

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.db = self.cluster.create_database()
        self.receivers = {}
        self.unwell = set()  # The receivers that have a fault now.
        self.postponed = []  # For each migration that only the source or the mirror has had, the rest of it.

        # A sink without `latest` hears nothing of an edit or a reset. These keep track of what it cannot know.
        self.orders = {}
        self.unpolled = set()  # Keys that were written since the last whole poll.
        self.earlier_wheres = set()  # What the job's copy may still go by.
        self.unheard_rows = set()
        self.unheard_columns = set()

    def close(self):
        self.db.close()
        for receiver in self.receivers.values():
            receiver.close()

    def set_up(self):
        random = self.random
        self.shop = Shop(random, self.db)
        for _ in range(random.choice([0, 5, 5, 12])):
            self.shop.checkout()
        self.recipe = tomllib.loads((ROOT / "conf" / RECIPE).read_text())
        bulk = self.recipe["sinks"]["documents"]
        self.receivers["mirror"] = self.mirror = Mirror(random, self.cluster)
        self.receivers["cache"] = Cache()
        self.receivers["plain"] = PlainReceiver(random)
        self.receivers["search"] = SearchIndex(random, bulk)
        self.receivers["documents"] = SearchIndex(random, bulk)
        self.agent.secret("shop-db", self.db.dsn())
        self.agent.secret("reports-db", self.mirror.db.dsn("writer"))
        self.agent.secret("redis-url", self.receivers["cache"].url)
        self.agent.secret("search-login", "a2ltOnBhc3N3b3Jk")

        self.where = {table: random.choice(choices) for table, choices in WHERE.items()}
        self.has_few_columns = False
        self.cursor = random.choice([None, "updated_at"])
        self.retry_waits = random.choice([[], [], ["1s"], None])
        self.mirror_jobs = random.choice([["mirror"], [f"mirror-{table}" for table in random.sample(list(TABLES), 3)]])
        self.note(f"{self.shop.written} rows; retry = {self.retry_waits}; jobs {', '.join(self.mirror_jobs)}")
        self.note(f"the mirror's role may {'not ' * (not self.mirror.may_skip_triggers)}set session_replication_role")
        self.configure(f"start, {'as a service' if self.as_service else 'with run --once'}")
        self.observe()
        if self.as_service:
            self.agent.start()
        self.poll()

        anytime = [
            [self.add_column, self.add_column, self.rename_column, self.drop_column],
            [self.swap, self.swap, self.widen, self.rewrite, self.dump_and_restore],
            self.server_operations(),
            [self.replay],
        ]
        between_polls = [
            [self.edit_where, self.edit_where, self.edit_columns, self.edit_cursor],
            [self.reset, self.reset, self.skip_a_pause],
            [self.kill_agent],
        ]
        faults = [self.receiver_fault] * random.randint(0, 3) + [self.retry] * random.randint(0, 2)
        operations = self.draw_operations(anytime, between_polls) + faults
        random.shuffle(operations)
        return operations

    def watched_columns(self):
        return ["customer_id", "status"] if self.has_few_columns else None

    def configure(self, line):
        common = {"database": "shop", "interval": "250ms"}
        changes = common | {"events": "*", "start": "beginning", "cursor": self.cursor}
        changes |= {"ignore": [], "sweep": "500ms"} if self.cursor else {}
        orders = {"table": "orders", "where": self.where["orders"], "columns": self.watched_columns()}
        jobs = {name: job | common for name, job in self.recipe["jobs"].items()}
        jobs["orders"] = changes | orders | {"sinks": ["cache", "search", "plain"]}
        for name in self.mirror_jobs:
            table, where = name.partition("-")[2], self.where["order_lines"]
            if table:
                keys = {"table": table, "where": where if table == "order_lines" else None}
            else:
                lines = [{"name": "public.order_lines", "where": where}] if where else []
                keys = {"table": [*lines, "public.*"], "exclude_tables": ["schema_migrations"]}
            jobs[name] = changes | keys | {"sinks": ["mirror"]}
        self.sinks_of = {name: job["sinks"] for name, job in jobs.items()}
        self.agent.configure(
            databases={name: {"connection": {"secret": f"{name}-db"}} for name in ("shop", "reports")},
            jobs=jobs,
            sinks={name: receiver.sink | {"retry": self.retry_waits} for name, receiver in self.receivers.items()},
        )
        self.note(f"{line}: cursor = {self.cursor}, where = {self.where}, columns of orders = {self.watched_columns()}")

    def observe(self):
        orders = {key: by_identity(row) for key, row in rows_by_key(self.db, "orders", ["id"]).items()}
        for key in orders.keys() | self.orders.keys():
            old, new = self.orders.get(key), orders.get(key)
            if not (old and new) or any(old.get(column, value) != value for column, value in new.items()):
                self.unpolled.add(key)
        self.orders = orders
        for where in self.earlier_wheres:
            moved = f"({where or 'true'}) <> ({self.where['orders'] or 'true'})"
            self.unheard_rows |= self.unpolled | set(self.db.execute(f"SELECT id FROM orders WHERE {moved}"))

    def write(self):
        self.did(self.random.choice(self.shop.mix)())

    def reconnect(self):
        self.db.reconnect()
        self.mirror.db.reconnect()

    def poll(self):
        """A fault or half a migration lasts for a poll or a few."""
        minutes = self.random.choice([0, 0, 1, 120])
        self.note("poll" + f", {minutes} minutes later" * bool(minutes))
        self.agent.advance_clock(60 * minutes)
        if self.as_service:
            self.let_service_poll()
        else:
            self.once()
            if not self.interrupted:
                self.unpolled.clear()
                self.earlier_wheres.clear()
            self.interrupted = False
        for name in sorted(self.unwell):
            if self.random.random() < 0.4:
                self.heal(name)
        if self.random.random() < 0.5:
            self.before_migration()

    # Receivers

    def receiver_fault(self):
        """With a write and a poll, or it would often pass unnoticed."""
        name = self.random.choice(sorted(self.receivers))
        self.unwell.add(name)
        self.note(f"{name} {self.random.choice(self.receivers[name].faults)()}")
        self.did(self.shop.edit())
        self.write()
        self.poll()

    def heal(self, name):
        self.unwell.remove(name)
        self.receivers[name].heal()
        self.note(f"{name} is well again")

    # Commands

    def command(self, *words):
        self.note("rowcall " + " ".join(words))
        self.agent.run(*words)

    def some_job(self):
        return self.random.choice(["orders", *self.sinks_of])

    def some_sink(self, job):
        return ["--sink", self.random.choice(self.sinks_of[job])] if self.random.random() < 0.4 else []

    def retry(self):
        for job in sorted({run["job"] for run in self.failed_runs()}):
            self.command("retry", job, *self.some_sink(job))

    def replay(self):
        """Between two writes, so that it may be the first to see a change, and the last to see a row."""
        job = self.some_job()
        rows = "true" if "mirror" in job else self.random.choice(["true", "id % 2 = 0"])
        self.write()
        self.command("replay", job, "--where", rows, *self.some_sink(job))
        self.write()

    def drops_changes(self, job):
        if job == "orders":
            self.unheard_rows |= self.unpolled

    def reset(self):
        self.drops_changes(job := self.some_job())
        self.command("reset", job, "--to", self.random.choice(["now", "beginning"]))

    def skip_a_pause(self):
        self.command("pause", job := self.some_job())
        self.write()
        self.drops_changes(job)
        self.command("resume", job, "--skip")

    # Edits

    def edit(self):
        self.configure("edit the jobs")
        self.observe()
        self.load_config()

    def edit_where(self):
        table = self.random.choice(list(WHERE))
        self.earlier_wheres |= {self.where[table]} if table == "orders" else set()
        self.where[table] = self.random.choice([where for where in WHERE[table] if where != self.where[table]])
        self.edit()

    def edit_columns(self):
        self.has_few_columns = not self.has_few_columns
        self.unheard_columns |= {"note", "deleted_at", "updated_at", *(f"x{number}" for number in range(self.STEPS))}
        self.edit()

    def edit_cursor(self):
        self.cursor = None if self.cursor else "updated_at"
        self.edit()

    # Migrations

    def before_migration(self):
        while self.postponed:
            self.postponed.pop(0)()

    def migrate_source(self, sql, line=None):
        """The view stands in the way of most migrations, so it is made anew in the same transaction."""
        self.db.execute(sql if sql.startswith("VACUUM") else f"DROP VIEW order_documents; {sql}; {CREATE_VIEW}")
        self.did(line or sql)

    def migrate_mirror(self, sql):
        self.mirror.db.execute(sql)
        self.note(f"in the mirror: {sql}")

    def migrate_both(self, sql, may_begin_with_mirror=False):
        first, second = self.migrate_source, self.migrate_mirror
        if may_begin_with_mirror and self.random.random() < 0.4:
            first, second = second, first
        first(sql)
        self.postponed.append(lambda: second(sql))
        if self.random.random() < 0.3:
            self.before_migration()

    def some_columns(self):
        self.before_migration()
        return self.shop.columns[self.random.choice(["orders", *TABLES])]

    def add_column(self):
        columns = self.some_columns()
        self.migrate_both(columns.add(), may_begin_with_mirror=True)
        if self.random.random() < 0.5:
            self.count(self.fill_column)
            self.postponed.append(lambda: self.fill_column(columns))

    def fill_column(self, columns):
        self.db.execute(sql := columns.fill(self.shop.some_rows(columns.table)))
        self.did(sql)

    def rename_column(self):
        columns = self.some_columns()
        self.migrate_both(columns.rename(self.random.choice(list(columns.names))))

    def drop_column(self):
        columns = self.some_columns()
        if not columns.added():
            self.migrate_both(columns.add())
            self.before_migration()
            self.write()
        self.migrate_both(columns.drop(self.random.choice(columns.added())))

    def swap(self):
        table = self.random.choice(list(TABLES))
        self.migrate_source(migrations.swap(self.db, table), f"create, copy and rename {table}")

    def widen(self):
        table = self.random.choice(list(TABLES))
        self.migrate_both(f"ALTER TABLE {table} ALTER {TABLES[table][0]} TYPE bigint", may_begin_with_mirror=True)

    def rewrite(self):
        self.migrate_source(migrations.rewrite(self.random, self.random.choice(list(TABLES))))

    # The verdict

    def failed_runs(self):
        return self.agent.runs("--status", "failed", "--limit", 10_000)

    def comparisons(self):
        """Yields a sink, a table, the rows that the sink should hold, and those that it does."""
        for table, key in TABLES.items():
            where = self.where[table] if table == "order_lines" else None
            yield "mirror", table, rows_by_key(self.db, table, key, where), self.mirror.held(table)
        documents = rows_by_key(self.db, "order_documents", ["id"])
        yield "documents", "order_documents", documents, self.receivers["documents"].held()

        orders = rows_by_key(self.db, "orders", ["id"], self.where["orders"])
        if self.has_few_columns:
            watched = {"id", self.cursor, *self.watched_columns()}
            orders = {key: {name: row[name] for name in row if name in watched} for key, row in orders.items()}
        yield "cache", "orders", orders, self.receivers["cache"].held()
        yield "search", "orders", orders, self.receivers["search"].held()
        yield "plain", "orders", self.as_heard(orders), self.as_heard(self.receivers["plain"].held())

    def as_heard(self, orders):
        """Events do not tell a column's name, its default or its drop, nor what an edit or a reset passed over."""
        columns = self.shop.columns["orders"]
        unheard = self.unheard_columns | (columns.defaults.keys() - columns.names.keys())
        rows = {key: columns.defaults | by_identity(row) for key, row in orders.items() if key not in self.unheard_rows}
        return {key: {name: row[name] for name in row.keys() - unheard} for key, row in rows.items()}

    def differences(self, failed_runs=()):
        excused = collections.defaultdict(set)
        for run in failed_runs:
            key = run["key"] if isinstance(run["key"], list) else [run["key"]]
            excused[run["sink"], run["table"].rpartition(".")[2]].add(tuple(key))
        found = []
        for sink, table, due, held in self.comparisons():
            keys = sorted(key for key in {*due, *held} - excused[sink, table] if due.get(key) != held.get(key))
            if keys:
                right, wrong = due.get(keys[0]), held.get(keys[0])
                first = f"The first should have {unlike(right, wrong)}, and has {unlike(wrong, right)}"
                found.append(f"{sink} differs from {table} at {keys[:8]}. {first}")
        return found

    def move_by_dump(self):
        """A mirror that writes as a replica may have a child before its parent, and then its dump cannot be loaded."""
        super().pg_upgrade() if self.mirror.may_skip_triggers else super().move_by_dump()

    def let_all_arrive(self, may_have_failed):
        """Until nothing waits, and the receivers are equal to the tables."""

        def complaints():
            jobs = self.agent.status()["jobs"]
            found = [f"{job['name']} is {job['state']}: {job['error']}" for job in jobs if job["state"] != "ok"]
            waiting = [(job, sink) for job in jobs for sink in job["sinks"] if sink["pending"]]
            found += [f"runs of {job['name']} wait for {sink['name']}: {sink['error']}" for job, sink in waiting]
            return found + self.differences(self.failed_runs() if may_have_failed else ())

        def is_done():
            self.agent.advance_clock(2 * 3600)
            if self.as_service:
                self.let_service_poll()
            else:
                self.once()
            return not complaints()

        self.note("let all arrive")
        if self.as_service:
            with contextlib.suppress(AssertionError):  # The complaints say more.
                return wait_until(is_done)
        elif any(is_done() for _ in range(LAST_POLLS)):
            return
        assert not (found := complaints()), "\n".join(found)

    def finish(self):
        self.before_migration()
        for name in sorted(self.unwell):
            self.heal(name)
        self.let_all_arrive(may_have_failed=True)

        if failed := self.failed_runs():
            self.counts["failed runs"] += len(failed)
            refused = [run["error"] for run in failed if run["sink"] == "mirror"]
            assert self.mirror.has_refused or not refused, f"the mirror refused a good row: {refused[0]}"
            for job in sorted({run["job"] for run in failed}):
                self.command("retry", job)
            self.let_all_arrive(may_have_failed=False)
            left = {run["sink"] for run in self.failed_runs()}
            assert left <= {"plain"}, f"runs are still failed after a retry: {sorted(left)}"
            if left:
                self.command("discard", "orders", "--overtaken")

        if self.as_service:  # It may have been equal only for a moment.
            self.agent.stop()
            self.as_service = False
            self.let_all_arrive(may_have_failed=False)
        self.command("status", "--check")
        self.command("verify", self.random.choice(self.mirror_jobs))
        self.counts["rows written"] += self.shop.written
        self.counts["rows that a receiver held in the end"] += sum(len(held) for *_, held in self.comparisons())
        sinks = [sink for job in self.agent.status()["jobs"] for sink in job["sinks"]]
        self.counts["runs delivered"] += sum(sink["delivered"] for sink in sinks)
