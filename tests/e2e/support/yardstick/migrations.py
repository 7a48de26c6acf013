"""The SQL of migrations, for any table.

A column's name is its *identity*, with `_2`, `_3` and so on once it has been renamed. No identity is used twice.
"""

import itertools
import re


def identity(name):
    return re.sub(r"_\d+$", "", name)


def by_identity(row):
    return {identity(name): value for name, value in row.items()}


class Columns:
    """Those columns of a table that may be renamed, and the integer columns that migrations have added."""

    def __init__(self, random, table, *identities):
        self.random, self.table = random, table
        self.names = {each: each for each in identities}
        self.defaults = {}  # Of each column that was ever added.
        self._numbers = itertools.count(2)

    def added(self):
        return [each for each in self.names if each in self.defaults]

    def add(self):
        name = f"x{len(self.defaults) + 1}"
        self.names[name] = name
        self.defaults[name] = default = self.random.choice([None, 7])
        return f"ALTER TABLE {self.table} ADD {name} integer" + f" DEFAULT {default}" * bool(default)

    def fill(self, rows):
        """Gives the newest column a value that it has not had."""
        column, value = self.added()[-1], 100 + next(self._numbers)
        # After a swap, nothing would tell one value in most rows from a default that has been changed since.
        spread = " * 100000 + (hashtext(ctid::text) & 65535)" if self.defaults[column] else ""
        return f"UPDATE {self.table} SET {self.names[column]} = {value}{spread} WHERE {rows}"

    def rename(self, column):
        old, self.names[column] = self.names[column], f"{column}_{next(self._numbers)}"
        return f"ALTER TABLE {self.table} RENAME {old} TO {self.names[column]}"

    def drop(self, column):
        return f"ALTER TABLE {self.table} DROP {self.names.pop(column)}"


def swap(db, table, rows="true"):
    """Create, copy and rename. The new table gets the old one's partitions, sequences and foreign keys."""
    new = f"{table}_new"
    ((oid, split),) = db.execute("SELECT t::oid, pg_get_partkeydef(t) FROM to_regclass(%s) t", table)
    bounds = """SELECT pg_get_expr(relpartbound, oid) FROM pg_class JOIN pg_inherits ON oid = inhrelid
        WHERE inhparent = %s"""
    sequences = """SELECT pg_get_serial_sequence(%s, attname), attname FROM pg_attribute
        WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped"""
    foreign_keys = """SELECT conrelid::regclass, pg_get_constraintdef(oid) FROM pg_constraint
        WHERE contype = 'f' AND %s IN (conrelid, confrelid)"""

    statements = [f"CREATE TABLE {new} (LIKE {table} INCLUDING ALL)" + f" PARTITION BY {split}" * bool(split)]
    for number, bound in enumerate(db.column(bounds, oid)):
        statements.append(f"CREATE TABLE part_{oid}_{number} PARTITION OF {new} {bound}")
    statements.append(f"INSERT INTO {new} SELECT * FROM {table} WHERE {rows}")
    for sequence, column in db.execute(sequences, table, oid):
        statements += [f"ALTER SEQUENCE {sequence} OWNED BY {new}.{column}"] * bool(sequence)
    statements += [f"DROP TABLE {table} CASCADE", f"ALTER TABLE {new} RENAME TO {table}"]
    statements += [f"ALTER TABLE {owner} ADD {rule}" for owner, rule in db.execute(foreign_keys, oid)]
    return ";\n".join(statements)


def rewrite(random, table):
    """The rows stay, in new files, and in the second case with new transaction ids."""
    column = "ADD spare float8 DEFAULT random()"
    return random.choice([f"VACUUM FULL {table}", f"ALTER TABLE {table} {column}; ALTER TABLE {table} DROP spare"])
