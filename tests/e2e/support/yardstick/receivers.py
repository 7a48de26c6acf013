"""Receivers that keep rows. Each has `sink`, `faults`, heal() and close().

A fault is a method that returns its line of the history, and lasts until heal(). held() gives the rows by key.
"""

from support.brokers.redis import Redis
from support.receiver import Receiver, Reply
from support.search import apply_bulk
from support.yardstick.oracle import parse
from support.yardstick.shop import TABLES, create_tables


def rows_by_key(db, table, key, where=None):
    texts = db.column(f"SELECT to_json(r)::text FROM {table} r WHERE {where or 'true'}")
    return {tuple(row[column] for column in key): row for row in map(parse, texts)}


class Web:
    """A subclass gives apply(), which takes a request and returns the answer."""

    def __init__(self, random, **sink):
        self.random = random
        self.rows = {}
        self._server = Receiver()
        self._server.respond = self._respond
        self.url = self._server.url
        self.sink = sink
        self.faults = [self.outage, self.refuse_all, self.refuse_some, self.refuse_some, self.lose_answers]
        self.heal()

    def _respond(self, request):
        if self._status:
            return self._status
        answer = self.apply(request)
        return Reply(None) if self._is_mute else answer

    def refuses(self, key):
        return int(key) % 3 == self._refused

    def outage(self):
        self._status = self.random.choice([503, 401, 408, 522, Reply(None)])
        return f"answers {self._status}" if isinstance(self._status, int) else "hangs up"

    def refuse_all(self):
        self._status = 500
        return "answers 500"

    def refuse_some(self):
        self._refused = self.random.randrange(3)
        return f"refuses the rows with id % 3 = {self._refused}"

    def lose_answers(self):
        self._is_mute = True
        return "does what it is asked, and then hangs up"

    def heal(self):
        self._status = self._refused = None
        self._is_mute = False

    def held(self):
        return {(int(key),): row for key, row in list(self.rows.items())}

    def close(self):
        self._server.close()


class PlainReceiver(Web):
    """Believes each event, in the order in which they come."""

    def __init__(self, random):
        super().__init__(random, type="http", body="{{ $Event }}")
        self.sink["url"] = self.url

    def apply(self, request):
        data = request.json["data"]
        key = (data["newData"] or data["oldData"])["id"]
        if self.refuses(key):
            return 422
        if request.json["event"] == "delete":
            self.rows.pop(key, None)
        else:
            self.rows[key] = data["newData"]
        return 200


class SearchIndex(Web):
    def __init__(self, random, sink):
        super().__init__(random, **sink)
        self.sink["url"] = f"{self.url}/orders/_bulk"

    def apply(self, request):
        return apply_bulk(request, "orders", self.rows, lambda key, _: self.refuses(key))


class Cache:
    def __init__(self):
        self._server = Redis()
        self.url = self._server.url
        self.sink = {"type": "redis", "url": {"secret": "redis-url"}, "key": "order:{{ id }}"}
        self.faults = [self.outage, self.run_out_of_memory]

    def outage(self):
        self._server.kill()
        return "is killed"

    def run_out_of_memory(self):
        self.heal()
        self._server.configure("maxmemory", 1)
        return "is out of memory"

    def heal(self):
        if self._server.process:
            self._server.configure("maxmemory", 0)
        else:
            self._server.start()

    def held(self):
        keys = self._server.call("KEYS", "order:*")
        values = self._server.call("MGET", *keys) if keys else []
        return {(int(key.split(":")[1]),): parse(value) for key, value in zip(keys, values) if value}

    def close(self):
        self._server.close()


class Mirror:
    """A second database with the source's own DDL."""

    def __init__(self, random, cluster):
        self.random = random
        self.db = cluster.create_database()
        create_tables(self.db)
        self.may_skip_triggers = random.random() < 0.5
        if self.may_skip_triggers:
            grant = "GRANT SET ON PARAMETER session_replication_role TO writer"
            self.db.execute(grant if self.db.connection.server_version >= 150000 else "ALTER ROLE writer SUPERUSER")
        self.sink = {"type": "sql", "database": "reports", "mirror": "public.*"}
        self.faults = [self.outage, self.refuse_some]
        self.has_refused = False

    def outage(self):
        self.db.cluster.execute(f"ALTER DATABASE {self.db.name} CONNECTION LIMIT 0")
        self.db.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'writer'")
        return "takes no connection"

    def refuse_some(self):
        self.heal()
        self.has_refused = True
        table = self.random.choice(list(TABLES))
        rule = f"{TABLES[table][0]} % 3 <> {self.random.randrange(3)}"
        self.db.execute(f"ALTER TABLE {table} ADD CONSTRAINT fault CHECK ({rule}) NOT VALID")
        return f"takes only {table} with {rule}"

    def heal(self):
        self.db.cluster.execute(f"ALTER DATABASE {self.db.name} CONNECTION LIMIT -1")
        for table in TABLES:
            self.db.execute(f"ALTER TABLE {table} DROP CONSTRAINT IF EXISTS fault")

    def held(self, table):
        return rows_by_key(self.db, table, TABLES[table])

    def close(self):
        self.db.close()
