"""The example of a search document made of three tables. The yardstick runs it through migrations and faults."""

import contextlib

from support.actions import sql_in_comments
from support.search import start_search


def test_a_document_follows_its_three_tables(db, rowcall):
    def after(sql):
        db.execute(sql)
        rowcall.once()
        return {
            int(id): (document["customer"]["name"], [line["sku"] for line in document["lines"]])
            for id, document in search.documents().items()
        }

    for statement in sql_in_comments("search-documents.toml"):
        db.execute(statement)
    db.execute("REVOKE SELECT ON customers, orders, order_lines FROM reader")
    rowcall.secret("search-login", "a2ltOnBhc3N3b3Jk")
    with contextlib.closing(start_search()) as search:
        index = {"https://search.example.com:9200/orders": f"{search.url}/products"}
        rowcall.use_example("search-documents.toml", index)
        rowcall.run("check")
        assert after("""
            INSERT INTO customers (email, name) VALUES ('a@example.com', 'A'), ('b@example.com', 'B');
            INSERT INTO orders (customer_id, status) VALUES (1, 'new'), (1, 'new'), (2, 'new');
            INSERT INTO order_lines VALUES (1, 2, 'nut', 1), (1, 1, 'bolt', 1), (3, 1, 'saw', 1)
        """) == {1: ("A", ["bolt", "nut"]), 2: ("A", []), 3: ("B", ["saw"])}
        assert after("""
            UPDATE customers SET name = 'Z' WHERE id = 1;
            UPDATE order_lines SET deleted_at = now() WHERE sku = 'bolt';
            UPDATE orders SET deleted_at = now() WHERE id = 3
        """) == {1: ("Z", ["nut"]), 2: ("Z", [])}
        assert after("UPDATE customers SET deleted_at = now() WHERE id = 1") == {}
        assert after("UPDATE orders SET deleted_at = NULL; DELETE FROM order_lines") == {3: ("B", [])}
        assert after("UPDATE customers SET deleted_at = NULL; DELETE FROM orders WHERE id > 1") == {1: ("Z", [])}
