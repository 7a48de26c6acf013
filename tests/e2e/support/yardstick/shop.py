"""The three related tables of conf/search-documents.toml, and what an application does to them."""

import itertools

from support.actions import sql_in_comments
from support.yardstick.migrations import Columns

RECIPE = "search-documents.toml"
TABLES = {"customers": ["id"], "orders": ["id"], "order_lines": ["order_id", "n"]}  # With their keys.
*CREATE_TABLES, CREATE_VIEW = sql_in_comments(RECIPE)


def create_tables(db):
    """The same DDL serves the source and the mirror."""
    for statement in CREATE_TABLES:
        db.execute(statement)
    for table in TABLES:
        db.execute(f"ALTER TABLE {table} ADD note text, ADD updated_at timestamptz NOT NULL DEFAULT now()")


class Shop:
    """Each kind of write is a method that commits one transaction, and returns its line of the history."""

    def __init__(self, random, db):
        self.random, self.db = random, db
        self.columns = {table: Columns(random, table, "note") for table in TABLES}
        self.written = 0
        self._numbers = itertools.count(1)
        db.execute("DROP TABLE t; CREATE TABLE schema_migrations (version text)")
        create_tables(db)
        db.execute(CREATE_VIEW)
        self.mix = [self.checkout] * 3 + [self.edit] * 3 + [self.delete, self.soft_delete, self.soft_delete]
        self.mix += [self.merge_customers, self.exchange_emails, self.replace_lines, self.sign_up_again]

    def _some(self, table, count=1):
        ids = self.db.column(f"SELECT DISTINCT {TABLES[table][0]} FROM {table} ORDER BY 1")
        return self.random.sample(ids, count) if len(ids) >= count else None

    def _commit(self, *statements):
        self.db.execute("BEGIN")
        for statement in statements:
            self.written += len(self.db.execute(f"{statement} RETURNING 1"))
        self.db.execute("COMMIT")

    def _update(self, table, changes, rows):
        """Some writers forget `updated_at`, and only a sweep finds what they did."""
        return f"UPDATE {table} SET {changes}{', updated_at = now()' * (self.random.random() < 0.7)} WHERE {rows}"

    def _new_lines(self, order):
        count = self.random.randint(1, 3)
        lines = f"SELECT {order}, n, 'sku{next(self._numbers)}', n FROM generate_series(1, {count}) n"
        return f"INSERT INTO order_lines (order_id, n, sku, qty) {lines}"

    def checkout(self):
        number = next(self._numbers)
        known = self.random.random() < 0.4 and self._some("customers")
        customer = known[0] if known else "currval('customers_id_seq')"
        self._commit(
            *[f"INSERT INTO customers (email, name) VALUES ('c{number}@example.com', 'Jörg {number}')"] * (not known),
            f"INSERT INTO orders (customer_id, status) VALUES ({customer}, 'new')",
            self._new_lines("currval('orders_id_seq')"),
        )
        order, customer = self.db.execute("SELECT id, customer_id FROM orders ORDER BY id DESC LIMIT 1")[0]
        return f"check out order {order} of {'' if known else 'the new '}customer {customer}"

    def some_rows(self, table):
        column, one = TABLES[table][0], self._some(table) or [0]
        return self.random.choice([f"{column} = {one[0]}", f"{column} % 3 = {self.random.randrange(3)}", "true"])

    def edit(self):
        table, number = self.random.choice([*TABLES, "orders"]), next(self._numbers)
        change = {
            "customers": f"name = 'Jörg {number}'",
            "orders": f"status = '{self.random.choice(['new', 'paid', 'void'])}'",
            "order_lines": "qty = qty % 4 + 1",
        }[table]
        note = f"{self.columns[table].names['note']} = 'note {number}'"
        statement = self._update(table, self.random.choice([change, f"{change}, {note}", note]), self.some_rows(table))
        self._commit(statement)
        return statement

    def _one_row(self):
        table = self.random.choice(list(TABLES))
        one = self._some(table) or [0]
        return table, f"{TABLES[table][0]} = {one[0]}" + " AND n = 1" * (table == "order_lines")

    def delete(self):
        statement = "DELETE FROM {} WHERE {}".format(*self._one_row())
        self._commit(statement)
        return statement

    def soft_delete(self):
        """Or brings back what was deleted so."""
        table, row = self._one_row()
        change, rows = self.random.choice([("now()", row), ("now()", row), ("NULL", "deleted_at IS NOT NULL")])
        self._commit(statement := self._update(table, f"deleted_at = {change}", rows))
        return statement

    def merge_customers(self):
        if not (pair := self._some("customers", 2)):
            return self.checkout()
        moved = self._update("orders", f"customer_id = {pair[1]}", f"customer_id = {pair[0]}")
        self._commit(moved, f"DELETE FROM customers WHERE id = {pair[0]}")
        return f"move the orders of customer {pair[0]} to {pair[1]}, and delete {pair[0]}"

    def _email(self, customer):
        return self.db.value("SELECT quote_literal(email) FROM customers WHERE id = %s", customer)

    def exchange_emails(self):
        if not (pair := self._some("customers", 2)):
            return self.checkout()
        steps = [(pair[0], "''"), (pair[1], self._email(pair[0])), (pair[0], self._email(pair[1]))]
        self._commit(*(self._update("customers", f"email = {email}", f"id = {id}") for id, email in steps))
        return f"customers {pair[0]} and {pair[1]} exchange their emails"

    def sign_up_again(self):
        if not (one := self._some("customers")):
            return self.checkout()
        again = f"INSERT INTO customers (email) VALUES ({self._email(one[0])})"
        self._commit(f"DELETE FROM customers WHERE id = {one[0]}", again)
        return f"delete customer {one[0]}, and add one with the same email"

    def replace_lines(self):
        if not (one := self._some("orders")):
            return self.checkout()
        self._commit(f"DELETE FROM order_lines WHERE order_id = {one[0]}", self._new_lines(one[0]))
        return f"replace the lines of order {one[0]}"
