"""Drawing the table `y`, and the SQL for its values.

Beside its key and the cursor `c`, a row has a `tag` that no other row ever had, a `note` that edits change, a `level`
by which `where` picks it, and a `secret` that no job may send.
A cursor value is made from a *rank*: a number that is FIRST when the table is made.
"""

from datetime import datetime, timezone

from support.yardstick.migrations import Columns

FIRST = 1_000_000
OLDEST = 500_000  # Ranks from here to FIRST are for backdated rows, and lower ones for attached partitions.
STRAY = 900_000_000

COUNTED = ["integer", "bigint", "numeric", "text"]
TIMES = ["timestamptz", "timestamptz(3)", "timestamp", "date"]

# In each of these, a value keeps its JSON and its order.
WIDER = {
    "integer": ["bigint", "bigint", "numeric"],
    "serial": ["bigint"],
    "bigint": ["numeric"],
    "timestamptz(3)": ["timestamptz"],
    "varchar(32) {collate}": ["text {collate}"],
}

MIXED_CASE = "translate(md5({tag}::text), 'ace', 'ACE')"

# Each column of a key: its name, its type, and the value that a writer gives it, if any.
KEYS = {
    "the cursor": [],
    "bigserial": [("k", "bigserial", None)],
    "serial": [("k", "serial", None)],
    "uuid": [("k", "uuid", "md5({tag}::text)::uuid")],
    "text": [("k", "text {collate}", MIXED_CASE)],
    "citext": [("k", "extensions.citext {collate}", MIXED_CASE)],
    "two columns": [("tenant", "integer", "{tag} % 3"), ("k", "varchar(32) {collate}", MIXED_CASE)],
}


class Table:
    def __init__(self, random, icu):
        self.cursor = random.choice([*COUNTED, *TIMES, "bigint", "timestamptz", None, None])
        self.counted = self.cursor in COUNTED
        self.key = random.choice([*KEYS, "the cursor"] if self.counted else list(KEYS)[1:])
        collation = random.choice(["C", "en-x-icu", "sv-x-icu"])
        self.collation = collation if icu else "C"
        fillers = ["a sequence", "a cached sequence"] if self.counted else ["now()", "clock_timestamp()"]
        self.filler = random.choice([fillers[0], *fillers, "the application"]) if self.cursor else None
        self.partitions = random.choice([None, None, "hash", "list", "range" if self.cursor else "list"])
        self.indexed = random.random() < 0.8
        self._made = datetime.now(timezone.utc).isoformat()
        self._collate = f'COLLATE "{self.collation}"'
        self.columns = Columns(random, "y", "note", "level", "secret")
        self.possible_cursors = ["c"] * bool(self.cursor) + ["k"] * self.key.endswith("serial")

        key = [name for name, _, _ in KEYS[self.key]] or ["c"]
        self._split_by = {None: None, "hash": key[-1], "list": "shard", "range": "c"}[self.partitions]
        self.key_columns = key + ([self._split_by] if self._split_by not in (None, *key) else [])
        self._types = {name: kind for name, kind, _ in KEYS[self.key]} | {"c": self.cursor}

    def __str__(self):
        cursor = f"cursor {self.cursor} from {self.filler}" if self.cursor else "no cursor"
        return f"{cursor}, key {self.key}, collation {self.collation}, partitions {self.partitions}"

    def at(self, rank):
        """The cursor value for `rank`, which is SQL too. A rank is a second, or a thousandth of a day."""
        if self.cursor == "text":
            return f"'No-' || lpad(({rank})::text, 10, '0')"
        if self.cursor == "numeric":
            return f"({rank}) * 0.25"
        if self.counted:
            return f"({rank})"
        if self.cursor == "date":
            return f"'{self._made}'::date + floor((({rank}) - {FIRST}) / 1000.0)::integer"
        return f"'{self._made}'::{self.cursor} + (({rank}) - {FIRST}) * interval '1 second'"

    def create(self):
        collate, key = self._collate, self.key_columns
        columns = [f"{name} {kind.format(collate=collate)}" for name, kind, _ in KEYS[self.key]]
        if self.cursor:
            default = self.at("nextval('ranks')") if self.counted else self.filler
            default = "" if self.filler == "the application" else f"DEFAULT ({default})"
            columns.append(f"c {self.cursor} {collate * (self.cursor == 'text')} NOT NULL {default}")
        columns += ["shard integer NOT NULL", "tag integer NOT NULL", "note text", "level integer", "secret text"]

        split = f"PARTITION BY {self.partitions} ({self._split_by})" if self.partitions else ""
        statements = [
            "CREATE SCHEMA extensions",
            *["CREATE EXTENSION citext SCHEMA extensions"] * (self.key == "citext"),
            f"CREATE SEQUENCE ranks START {FIRST} CACHE {20 if self.filler == 'a cached sequence' else 1}",
            f"CREATE TABLE y ({', '.join(columns)}, PRIMARY KEY ({', '.join(key)})) {split}",
        ]
        for number, bound in enumerate(self._first_bounds()):
            statements.append(f"CREATE TABLE y{number} PARTITION OF y FOR VALUES {bound}")
        if self.counted and self.filler != "the application":
            statements.append("ALTER SEQUENCE ranks OWNED BY y.c")
        if self.cursor and self.indexed and key[0] != "c":
            statements.append(f"CREATE INDEX ON y ({', '.join(dict.fromkeys(['c', *key]))})")
        return ";\n".join(statements)

    def widen(self, random):
        """Gives the key or the cursor a wider type. If neither has one, or it splits the table, `tag` gets it."""
        narrow = [name for name, kind in self._types.items() if kind in WIDER and name != self._split_by]
        if not narrow:
            return "ALTER TABLE y ALTER tag TYPE bigint"
        name = random.choice(narrow)
        self._types[name] = random.choice(WIDER[self._types[name]])
        return f"ALTER TABLE y ALTER {name} TYPE {self._types[name].format(collate=self._collate)}"

    def _first_bounds(self):
        if self.partitions == "hash":
            return [f"WITH (MODULUS 3, REMAINDER {each})" for each in range(3)]
        if self.partitions == "list":
            return ["IN (0)", "IN (1)"]
        if self.partitions == "range":
            return [self.between(OLDEST, FIRST + 100), f"FROM ({self.at(FIRST + 100)}) TO (MAXVALUE)"]
        return []

    def between(self, low, high):
        return f"FROM ({self.at(low)}) TO ({self.at(high)})"

    def insert(self, tags, cursor=None, shard="tag % 2", into="y"):
        """A row for each of a range of tags. The SQL `cursor` may use `n`, which counts them from 0."""
        values = {name: value.format(tag="tag") for name, _, value in KEYS[self.key] if value}
        values |= {"c": cursor} if cursor else {}
        others = {"note": "'new'", "level": "tag % 4", "secret": "'hidden'"}
        values |= {"shard": shard, "tag": "tag"} | {self.columns.names[name]: value for name, value in others.items()}
        rows = f"(SELECT n, {tags.start} + n AS tag FROM generate_series(0, {len(tags) - 1}) n) numbers"
        return f"INSERT INTO {into} ({', '.join(values)}) SELECT {', '.join(values.values())} FROM {rows}"
