"""What an application does to the table. Each kind of write is a method that returns its line of the history."""

from support.yardstick.table import FIRST, OLDEST, STRAY

POOL = 50
BLOCK = 1000  # The ranks of an attached partition.


class Writers:
    def __init__(self, random, db, table):
        self.random, self.db, self.table = random, db, table
        self.next_tag = 1
        self._open = []  # Sessions in a transaction, each with its tags.
        self._pools = {}
        self._next_rank = FIRST  # Of an application that counts for itself.
        self._old_ranks = set()
        self._attached = 0
        self._strays = 0
        self.mix = self._draw_mix()

    def _draw_mix(self):
        """Kinds of writes, each as often as its weight. Leaving some out lets the others go further."""
        table = self.table
        kinds = [[self.begin, self.begin, self.commit], [self.prepare, self.commit_prepared], [self.roll_back]]
        kinds += [[self.edit] * 3, [self.delete], [self.bulk] * (self.random.random() < 0.3)]
        kinds += [[self.backdate]] * bool(table.cursor)
        kinds += [[self.use_pool] * 2, [self.stray]] * table.counted
        kinds += [[self.attach]] * (table.partitions in ("list", "range"))
        chosen = [write for kind in kinds if self.random.random() < 0.7 for write in kind]
        return [self.insert] * 3 + chosen

    def _tags(self, count):
        self.next_tag += count
        return range(self.next_tag - count, self.next_tag)

    def _write(self, session, count, cursor=None, **place):
        """Without `cursor`, the table's usual filler gives it."""
        if cursor is None and self.table.filler == "the application":
            if self.table.counted:
                cursor = self.table.at(f"{self._take_ranks(count)} + n")
            else:
                cursor = f"clock_timestamp() - interval '{self.random.choice([0, 0, 1, 10])} seconds'"
        tags = self._tags(count)
        session.execute(self.table.insert(tags, cursor, **place))
        return tags

    def _take_ranks(self, count):
        """The first of that many ranks, which nothing else will be given."""
        if self.table.filler == "the application":
            self._next_rank += count
            return self._next_rank - count
        session = self.db.session()  # It has no cached values, so those that it draws are consecutive.
        first = session.value("SELECT min(nextval('ranks')) FROM generate_series(1, %s)", count)
        session.close()
        return first

    def _few(self):
        return self.random.choice([1, 1, 2, 5, 20])

    def insert(self, count=None, cursor=None):
        return f"insert {named(self._write(self.db, count or self._few(), cursor))}"

    def bulk(self):
        """May be more than a page, with one value of now()."""
        return self.insert(self.random.choice([300, 300, 2300]))

    def begin(self):
        session = self.db.begin()
        self._open.append((session, self._write(session, self._few())))
        edit = f", and {self.edit(session)}" if self.random.random() < 0.3 else ""
        return f"begin, insert {named(self._open[-1][1])}{edit}"

    def commit(self):
        if not self._open:
            return self.begin()
        session, tags = self._open.pop(self.random.randrange(len(self._open)))
        session.execute("COMMIT")
        session.close()
        return f"commit {named(tags)}"

    def roll_back(self):
        if not self._open:
            self.begin()
        session, tags = self._open.pop(self.random.randrange(len(self._open)))
        session.execute("ROLLBACK")
        session.close()
        return f"roll back {named(tags)}"

    def _prepared(self):
        return self.db.column("SELECT gid FROM pg_prepared_xacts ORDER BY gid")

    def prepare(self):
        if len(self._prepared()) >= 4:
            return self.commit_prepared()
        session = self.db.begin()
        tags = self._write(session, self._few())
        session.execute("PREPARE TRANSACTION %s", named(tags))
        session.close()
        return f"prepare {named(tags)}"

    def commit_prepared(self):
        if not (names := self._prepared()):
            return self.prepare()
        name = self.random.choice(names)
        self.db.execute("COMMIT PREPARED %s", name)
        return f"commit prepared {name}"

    def use_pool(self):
        """As Hibernate does: each of several processes takes a block of ids, and uses it up at its own pace."""
        name = self.random.choice("AB")
        if not self._pools.get(name):
            first = self._take_ranks(POOL)
            self._pools[name] = range(first, first + POOL)
        count = self._few()
        ranks, self._pools[name] = self._pools[name][:count], self._pools[name][count:]
        tags = self._write(self.db, len(ranks), self.table.at(f"{ranks.start} + n"))
        return f"insert {named(tags)} from pool {name}, from rank {ranks.start}"

    def backdate(self):
        while (rank := FIRST - int((FIRST - OLDEST) ** self.random.random())) in self._old_ranks:
            pass
        self._old_ranks.add(rank)
        return f"insert {named(self._write(self.db, 1, self.table.at(rank)))}, backdated to rank {rank}"

    def stray(self):
        self._strays += 1
        rank = STRAY + self._strays
        return f"insert {named(self._write(self.db, 1, self.table.at(rank)))} at the stray rank {rank}"

    def attach(self):
        self._attached += 1
        name, low, shard = f"older{self._attached}", OLDEST - BLOCK * self._attached, 1 + self._attached
        self.db.execute(f"CREATE TABLE {name} (LIKE y INCLUDING DEFAULTS)")
        cursor = self.table.cursor and self.table.at(f"{low} + n")
        tags = self._write(self.db, self.random.choice([3, 200]), cursor, shard=str(shard), into=name)
        bound = f"IN ({shard})" if self.table.partitions == "list" else self.table.between(low, low + BLOCK)
        self.db.execute(f"ALTER TABLE y ATTACH PARTITION {name} FOR VALUES {bound}")
        return f"attach a partition with {named(tags)}, from rank {low}"

    def some_rows(self):
        order = "c DESC, tag DESC" if self.table.cursor else "tag DESC"
        newest = f"tag IN (SELECT tag FROM y ORDER BY {order} LIMIT {self._few()})"
        oldest = f"tag IN (SELECT tag FROM y ORDER BY tag LIMIT {self._few()})"
        scattered = f"tag % 7 = {self.random.randrange(7)}"
        return self.random.choices([newest, oldest, scattered, "true"], [4, 2, 3, 1])[0]

    def _change(self, session, statement):
        """Leaves out the rows that an open transaction has edited, since it would wait for them for ever."""
        rows = self.some_rows()
        free = f"SELECT tag FROM y WHERE {rows} FOR UPDATE SKIP LOCKED"
        return f"{len(session.execute(f'{statement} WHERE tag IN ({free}) RETURNING 1'))} rows where {rows}"

    def edit(self, session=None):
        table = self.table
        note, level = table.columns.names["note"], table.columns.names["level"]
        changes = [f"{note} = {note} || '+'"]
        changes += [f"{level} = ({level} + 1) % 4"] * (self.random.random() < 0.4)
        if table.filler not in (None, "the application") and "c" not in table.key_columns:
            changes += ["c = DEFAULT"] * (self.random.random() < 0.4)
        columns = " and ".join(change.split()[0] for change in changes)
        return f"edit {columns} in {self._change(session or self.db, 'UPDATE y SET ' + ', '.join(changes))}"

    def delete(self):
        return f"delete {self._change(self.db, 'DELETE FROM y')}"

    def reconnect(self):
        """After the server was away. The application starts anew, so its pools are gone too."""
        self._open.clear()
        self._pools.clear()
        self.db.reconnect()

    def finish(self):
        """Commits what is open, and yields the lines of the history."""
        while self._open:
            yield self.commit()
        while self._prepared():
            yield self.commit_prepared()


def named(tags):
    return f"tag {tags.start}" if len(tags) == 1 else f"tags {tags.start}-{tags[-1]}"
