"""Throwaway PostgreSQL clusters and databases."""

import contextlib
import itertools
import os
import shutil
import signal
import subprocess
from pathlib import Path

import psycopg2

from support.ports import HOST, free_port
from support.unprivileged import give_to_server, server_folder, server_user
from support.waiting import wait_until

# `reader` has SELECT on every table the admin makes, and `writer` may also change their rows.
PASSWORDS = {"admin": "admin-canary", "reader": "reader-canary", "writer": "writer-canary"}

SETTINGS = {
    "listen_addresses": HOST,
    "fsync": "off",
    "full_page_writes": "off",
    "max_prepared_transactions": 16,
    "shared_buffers": "32MB",
    "timezone": "UTC",
}

# With these, only the WAL writer and a synchronous commit write the log out.
UNHURRIED = {"autovacuum": "off", "bgwriter_lru_maxpages": 0, "wal_buffers": "4MB"}

SCHEMA = """
    ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO reader, writer;
    ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO reader;
    ALTER DEFAULT PRIVILEGES GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO writer;
    ALTER DEFAULT PRIVILEGES GRANT USAGE ON SEQUENCES TO writer;
    CREATE TABLE t (id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text);
"""


def pg_program(name):
    """A program in $ROWCALL_TEST_PG_BIN, else of Debian's newest server."""
    if folder := os.environ.get("ROWCALL_TEST_PG_BIN"):
        return Path(folder) / name
    servers = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    return max(servers, key=lambda path: float(path.parts[-3])).with_name(name)


def run_program(folder, program, *arguments):
    """One of the server's programs, as its user, with the admin's password at hand."""
    options = {"cwd": folder, "env": os.environ | {"PGPASSWORD": PASSWORDS["admin"]}} | server_user()
    done = subprocess.run([pg_program(program), *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr


def initdb(folder, data, *further):
    (folder / "password").write_text(PASSWORDS["admin"])
    give_to_server(folder / "password")
    options = "--no-sync --username=admin --auth=scram-sha-256 --encoding=UTF8 --locale=C"
    run_program(folder, "initdb", "-D", data, "--pwfile=password", *options.split(), *further)


class Session:
    """One connection in autocommit mode: say BEGIN to hold a transaction open."""

    def __init__(self, dsn):
        self.connection = psycopg2.connect(dsn, client_encoding="UTF8")
        self.connection.autocommit = True
        self.pid = self.connection.get_backend_pid()

    def execute(self, sql, *parameters):
        """Runs `sql` with `%s` parameters, and returns its rows as tuples."""
        with self.connection.cursor() as cursor:
            cursor.execute(sql, parameters or None)
            return cursor.fetchall() if cursor.description else []

    def column(self, sql, *parameters):
        return [row[0] for row in self.execute(sql, *parameters)]

    def value(self, sql, *parameters):
        return self.column(sql, *parameters)[0]

    def insert(self, *values):
        """Adds a row to `t` for each value of `v`, and returns their ids."""
        return self.column("INSERT INTO t (v) SELECT unnest(%s::text[]) RETURNING id", list(values))

    def insert_many(self, count, value="row"):
        self.execute("INSERT INTO t (v) SELECT %s FROM generate_series(1, %s)", value, count)

    def close(self):
        self.connection.close()


class Database(Session):
    """A database with the table `t`, and the admin's session in it."""

    def __init__(self, cluster, name):
        self.cluster = cluster
        self.name = name
        self.sessions = []
        super().__init__(self.dsn("admin"))

    def dsn(self, role="reader", port=None):
        """A libpq connection string; `port` sends it through a proxy or a pooler."""
        return self.cluster.dsn(role, self.name, port)

    def environment(self, role="reader"):
        return {
            "PGHOST": HOST,
            "PGPORT": str(self.cluster.port),
            "PGDATABASE": self.name,
            "PGUSER": role,
            "PGPASSWORD": PASSWORDS[role],
        }

    def session(self, role="admin"):
        """A further connection, closed with this one."""
        self.sessions.append(Session(self.dsn(role)))
        return self.sessions[-1]

    def begin(self, role="admin"):
        """A further connection, in an open transaction."""
        session = self.session(role)
        session.execute("BEGIN")
        return session

    def reconnect(self):
        """For use after the cluster was restarted."""
        self.close()
        super().__init__(self.dsn("admin"))

    def restore_own_dump(self, *options):
        """`pg_dump --clean` into this very database. Each table is dropped, made again and filled."""
        dump = self.cluster.folder / "dump"
        self.cluster.run("pg_dump", "--clean", "--if-exists", "--no-sync", *options, "-f", dump, self.dsn("admin"))
        self.cluster.run("psql", "-Xq1", "-v", "ON_ERROR_STOP=1", "-f", dump, self.dsn("admin"))

    def close(self):
        for session in self.sessions:
            session.close()
        super().close()

    def drop(self):
        self.reconnect()
        for name in self.column("SELECT gid FROM pg_prepared_xacts WHERE database = current_database()"):
            self.execute("ROLLBACK PREPARED %s", name)
        self.close()
        self.cluster.execute(f"DROP DATABASE {self.name} WITH (FORCE)")


class Cluster:
    """A server on a free loopback port, also reachable by a socket in `folder`.

    `settings` go into postgresql.conf. With `primary`, it is a streaming standby of that cluster.
    """

    def __init__(self, primary=None, **settings):
        self.folder = server_folder()
        self.data = self.folder / "data"
        self.port = free_port()
        self.process = None
        self._numbers = itertools.count(1)
        if primary:
            self.run("pg_basebackup", "-D", self.data, "-d", primary.dsn(), "-RN", "--checkpoint=fast")
        else:
            self.initialize(self.data)
        self.configure(**SETTINGS | {"port": self.port, "unix_socket_directories": self.folder} | settings)
        self.start()
        if not primary:
            for role in ("reader", "writer"):
                self.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORDS[role]}'")

    def run(self, program, *arguments):
        run_program(self.folder, program, *arguments)

    def initialize(self, data):
        """Makes the data folder of a new server."""
        initdb(self.folder, data)

    def add_file(self, name, text):
        """Writes a file that only the server can read, such as a TLS key, and returns its path."""
        path = self.folder / name
        path.write_text(text)
        path.chmod(0o600)
        return give_to_server(path)

    def configure(self, **settings):
        """Takes effect at the next start."""
        with open(self.data / "postgresql.conf", "a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())

    def dsn(self, role="admin", database="postgres", port=None):
        return f"host={HOST} port={port or self.port} dbname={database} user={role} password={PASSWORDS[role]}"

    def execute(self, sql, role="admin"):
        with contextlib.closing(Session(self.dsn(role))) as session:
            return session.execute(sql)

    def create_database(self):
        name = f"test{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        database = Database(self, name)
        database.execute(SCHEMA)
        return database

    def log(self):
        return (self.folder / "log").read_text(errors="replace")

    def _accepts_connections(self, role="admin"):
        assert self.process.poll() is None, self.log()
        with contextlib.suppress(psycopg2.OperationalError):
            return self.execute("SELECT 1", role)

    def start(self):
        with open(self.folder / "log", "a") as log:
            command = [pg_program("postgres"), "-D", self.data]
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **server_user())
        wait_until(self._accepts_connections, "PostgreSQL to start")

    def stop(self, crash=False):
        self.process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self.process.wait()

    def restart(self, crash=False):
        self.stop(crash)
        self.start()

    def set_next_transaction(self, xid):
        """Restarts with this 64-bit id as the next one. Its low half must be near the present one."""
        self.stop()
        self.run("pg_resetwal", f"--epoch={xid >> 32}", f"--next-transaction-id={xid % 2**32}", self.data)
        self.start()

    def promote(self):
        assert self.execute("SELECT pg_promote()") == [(True,)]

    def wait_for_replay(self, primary):
        """Waits until this standby has all that `primary` has committed."""
        ((end,),) = primary.execute("SELECT pg_current_wal_flush_lsn()")
        wait_until(lambda: self.execute(f"SELECT pg_last_wal_replay_lsn() >= '{end}'")[0][0], "the replay")

    def pause_replay(self):
        """The standby goes on receiving, so a promotion after resume_replay() loses nothing."""
        self.execute("SELECT pg_wal_replay_pause()")
        paused = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'RecoveryPause'"
        wait_until(lambda: self.execute(paused), "the replay to pause")

    def resume_replay(self):
        self.execute("SELECT pg_wal_replay_resume()")

    def base_backup(self):
        """Returns a copy of the running server, for restore()."""
        copy = self.folder / f"copy{next(self._numbers)}"
        self.run("pg_basebackup", "-D", copy, "-d", self.dsn(), "-N", "--checkpoint=fast", "--no-manifest")
        return copy

    def cold_copy(self):
        """Restarts, and returns a copy of the data folder for restore(). A start from it needs no recovery."""
        copy = self.folder / f"copy{next(self._numbers)}"
        self.stop()
        subprocess.run(["cp", "-a", self.data, copy], check=True)
        self.start()
        return copy

    def restore(self, copy, standby=False):
        """Crashes, and starts from `copy` at the same address; with `standby`, as one that has no primary."""
        self.stop(crash=True)
        shutil.rmtree(self.data)
        subprocess.run(["cp", "-a", copy, self.data], check=True)
        if standby:
            self.add_file("data/standby.signal", "")
        self.start()

    def _start_in(self, data):
        """Another data folder takes the place, the settings and the address of the stopped server's."""
        shutil.copyfile(self.data / "postgresql.conf", data / "postgresql.conf")
        shutil.rmtree(self.data)
        data.rename(self.data)
        self.start()

    def upgrade(self):
        """pg_upgrade into a new cluster of the same version, which does all that it does between two versions."""
        new = self.folder / "new"
        self.initialize(new)
        self.stop()
        programs = pg_program("postgres").parent
        places = ["-b", programs, "-B", programs, "-d", self.data, "-D", new, "-p", self.port, "-P", self.port]
        self.run("pg_upgrade", *map(str, places), "--username=admin", "--link", "-O", "-c fsync=off")
        self._start_in(new)

    def move_by_dump(self):
        """A new server takes this address, and is loaded from pg_dumpall while it lets only the admin in."""
        new, dump = self.folder / "new", self.folder / "dump"
        self.initialize(new)
        self.run("pg_dumpall", "--no-sync", "-f", dump, "-d", self.dsn())
        dump.write_text(dump.read_text().replace("CREATE ROLE admin;", ""))
        self.stop()
        rules = (new / "pg_hba.conf").read_text()
        (new / "pg_hba.conf").write_text(f"host all reader,writer {HOST}/32 reject\n{rules}")
        self._start_in(new)
        self.run("psql", "-Xq", "-v", "ON_ERROR_STOP=1", "-f", dump, self.dsn())
        (self.data / "pg_hba.conf").write_text(rules)
        self.execute("SELECT pg_reload_conf()")
        wait_until(lambda: self._accepts_connections("reader"), "the new rules")

    def switch_over(self):
        """Stops cleanly. A streaming standby that has everything takes this address, and is promoted."""
        standby = Cluster(primary=self)
        wait_until(lambda: self.execute("SELECT 1 FROM pg_stat_replication WHERE state = 'streaming'"), "the standby")
        self.stop()
        standby.stop()
        (standby.data / "postgresql.auto.conf").write_text("")  # It names the old primary.
        self._start_in(standby.data)
        shutil.rmtree(standby.folder)
        self.promote()

    def _wal_writer(self):
        """The id of its process, if that is idle and so holds no lock."""
        with contextlib.suppress(psycopg2.OperationalError):
            idle = self.execute("SELECT pid FROM pg_stat_activity WHERE wait_event = 'WalWriterMain'")
            return idle and idle[0][0]

    @contextlib.contextmanager
    def losing_commits(self):
        """Ends in a crash and its recovery, which lose what the block commits with `synchronous_commit = off`.

        Whatever else writes the log out saves those commits, so start the server with UNHURRIED.
        """

        def freeze():
            if writer := self._wal_writer():
                os.kill(writer, signal.SIGSTOP)
                if self._wal_writer() == writer:
                    return writer
                os.kill(writer, signal.SIGCONT)

        self.execute("CHECKPOINT")
        frozen = wait_until(freeze, "the WAL writer to be idle")
        try:
            yield
        finally:
            os.kill(frozen, signal.SIGKILL)
        wait_until(lambda: self._wal_writer() not in (None, [], frozen), "the recovery")

    def destroy(self):
        self.stop(crash=True)
        shutil.rmtree(self.folder)
