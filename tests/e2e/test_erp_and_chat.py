"""The examples that put several delivery keys together."""

import json

from support.receiver import Reply
from support.waiting import wait_for_value, wait_until


def test_the_erp_gets_each_order_with_its_lines_and_its_number_comes_back(db, rowcall, receiver, new_receiver):
    db.execute("""
        CREATE TABLE orders (id bigserial PRIMARY KEY, customer text, erp_number text);
        CREATE TABLE order_lines (order_id bigint, n int, sku text, qty int, PRIMARY KEY (order_id, n));
        GRANT UPDATE (erp_number) ON orders TO reader""")
    login = new_receiver()
    login.respond = lambda _: Reply(body=b'{"access_token": "abc123", "token_type": "Bearer", "expires_in": 3600}')

    def take_order(request):
        if request.headers["Authorization"] != "Bearer abc123":
            return 401
        if not request.json["lines"]:
            return Reply(422, body=b"an order needs lines")
        return Reply(201, body=json.dumps({"number": f"SO-{request.json['reference']}"}).encode())

    receiver.respond = take_order
    receiver.script = [503, 503]
    rowcall.secret("erp-client", "the-client-secret")
    rowcall.use_example("erp.toml", {"https://erp.example.com": receiver.url, "https://login.example.com": login.url})
    rowcall.run("check")
    rowcall.once()
    db.execute("""
        INSERT INTO orders (customer) SELECT 'c' || n FROM generate_series(1, 30) n;
        INSERT INTO order_lines SELECT id, n, 'sku' || n, id FROM orders, generate_series(2, 1, -1) n WHERE id <> 7""")
    shown = rowcall.run("test", "orders", "--answer", '{"number": "SO-0"}').stdout
    assert "sku1" in shown and "SO-0" in shown

    # The kill comes after the ERP has answered and before anything is written back.
    lock = db.begin()
    lock.execute("LOCK orders IN SHARE MODE")
    rowcall.start()
    wait_until(lambda: rowcall.sink_status("erp", "orders")["delivered"] == 29, "the ERP's answers")
    rowcall.kill()
    lock.execute("COMMIT")
    rowcall.start()
    numbers = [None if id == 7 else f"SO-{id}" for id in range(1, 31)]
    wait_for_value(lambda: db.column("SELECT erp_number FROM orders ORDER BY id"), numbers)

    orders = sorted((request.json for request in receiver.accepted()), key=lambda order: order["reference"])
    assert orders == [
        {"reference": id, "customer": f"c{id}", "lines": [{"sku": "sku1", "qty": id}, {"sku": "sku2", "qty": id}]}
        for id in range(1, 31)
        if id != 7
    ]
    (failed,) = rowcall.runs("--status", "failed")
    assert "an order needs lines" in failed["error"]


def test_the_chat_gets_digests_at_its_rate(db, rowcall, receiver):
    db.execute("CREATE TABLE payments (id bigserial PRIMARY KEY, status text, amount numeric, made_at timestamptz)")
    rowcall.secret("chat-url", receiver.url + "/hooks/T0K3N")
    rowcall.use_example("chat-digest.toml")
    rowcall.run("check")
    rowcall.once()
    db.execute("""
        INSERT INTO payments (status, amount, made_at)
        SELECT (ARRAY['paid', 'failed'])[n % 2 + 1], 1000 + n / 2.0, '2026-07-01 10:05Z' FROM generate_series(1, 90) n""")
    rowcall.start()
    first, second = receiver.wait_for(2)
    assert second.time - first.time > 0.5
    wait_until(lambda: rowcall.sink_status("chat", "failed-payments")["delivered"] == 40, "two full batches")
    assert len(receiver.requests) == 2
    rowcall.advance_clock(31)
    messages = [request.json["text"].split("\n") for request in receiver.wait_for(3)]
    assert [len(lines) for lines in messages] == [20, 20, 5]
    assert sum(messages, []) == [f"Payment {n} of {1000 + n / 2:,.2f} failed at 12:05" for n in range(1, 91, 2)]
