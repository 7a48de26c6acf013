import pytest
from support.ports import HOST
from support.postgres import PASSWORDS
from support.waiting import wait_for_value, wait_until

FORMS = [
    "host={host} port={port} dbname={name} user=reader password={password}\n",
    "postgresql://reader:{password}@{host}:{port}/{name}",
    "Host={host};Port={port};Database={name};Username=reader;Password={password}",
    "server={host}:{port}; DB={name}; User Id=reader; PWD='{password}'; SSL Mode=Disable; Pooling=true;\r\n",
]


def agents(db, column="pid", condition="true"):
    where = f"datname = current_database() AND usename = 'reader' AND {condition}"
    return db.column(f"SELECT DISTINCT {column} FROM pg_stat_activity WHERE {where}")


@pytest.mark.parametrize("form", FORMS)
def test_each_form_connects(db, rowcall, form):
    rowcall.secret("shop-db", form.format(host=HOST, port=db.cluster.port, name=db.name, password=PASSWORDS["reader"]))
    db.insert("a")
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert rowcall.values() == ["a"]


def test_the_pg_variables_fill_in_what_is_left_out(db, rowcall):
    db.insert("a")
    rowcall.configure_job(start="beginning", databases={"shop": {"connection": "user=reader"}})
    rowcall.once(env=db.environment())
    assert rowcall.values() == ["a"]


def test_a_wrong_password_is_reported_on_one_line_without_it(db, rowcall):
    rowcall.secret("shop-db", db.dsn() + " password=wrong-canary")
    rowcall.configure_job()
    log = rowcall.once(code=1).stderr
    server = f'connection to server at "{HOST}", port {db.cluster.port} failed'
    assert f'cannot connect to database "shop": {server}: FATAL:  password authentication failed' in log
    assert "wrong-canary" not in log


def test_a_demand_for_tls_is_honoured(db, rowcall):
    rowcall.secret("shop-db", f"Host={HOST};Port={db.cluster.port};Username=reader;SSL Mode=VerifyFull")
    rowcall.configure_job()
    assert "server does not support SSL, but SSL was required" in rowcall.once(code=1).stderr


def test_the_database_s_own_settings_change_no_value(db, rowcall):
    settings = {
        "client_encoding": "LATIN1",
        "bytea_output": "escape",
        "extra_float_digits": "-10",
        "IntervalStyle": "sql_standard",
        "TimeZone": "Asia/Tokyo",
        "DateStyle": "German",
        "default_transaction_isolation": "serializable",
    }
    for name, value in settings.items():
        db.execute(f"ALTER DATABASE {db.name} SET {name} = %s", value)
    db.execute("""
        ALTER TABLE t ADD raw bytea, ADD part float8, ADD span interval, ADD days daterange;
        INSERT INTO t VALUES (1, '2020-01-02 03:04Z', '🙂', 'a', 0.1234567890123, '1 day', '[2020-01-02,)')""")
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert rowcall.output_file.read_text() == (
        '{"id":1,"ts":"2020-01-02T03:04:00+00:00","v":"🙂","raw":"\\\\x61","part":0.1234567890123,'
        '"span":"1 day","days":"[2020-01-02,)"}\n'
    )


def test_connections_are_named_and_replaced_when_ended(db, rowcall):
    rowcall.configure_job(start="beginning")
    rowcall.start()
    wait_for_value(lambda: agents(db, "application_name"), ["rowcall"])
    agents(db, "pg_terminate_backend(pid)")
    db.insert("a")
    rowcall.wait_for_values(["a"])


def test_a_silent_network_ends_the_statement(db, rowcall, new_proxy):
    proxy = new_proxy(db.cluster.port)
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    db.insert("a")
    rowcall.configure_job(start="beginning", databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": 1}})
    service = rowcall.start()
    rowcall.wait_for_values(["a"])
    proxy.silence()
    service.wait_for_log("the database did not answer within 1s")
    proxy.restore()
    db.insert("b")
    rowcall.wait_for_values(["a", "b"])


def test_a_stop_does_not_wait_for_a_handshake(db, rowcall, new_proxy):
    proxy = new_proxy(db.cluster.port)
    proxy.silence()
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    rowcall.configure_job(databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}})
    service = rowcall.spawn("run")
    wait_until(lambda: proxy.connections, "a connection")
    service.stop()


def test_a_stop_does_not_wait_for_a_statement(db, rowcall):
    db.begin().execute("LOCK t")
    rowcall.configure_job(databases={"shop": {"connection": {"secret": "shop-db"}, "timeout": "1h"}})
    service = rowcall.spawn("run")
    wait_until(lambda: agents(db, condition="wait_event_type = 'Lock'"), "a waiting statement")
    service.stop()


def test_a_child_inherits_no_socket(db, rowcall):
    db.insert("a")
    rowcall.configure_job(start="beginning", sink={"type": "shell", "command": f"ls -l /proc/$$/fd >{rowcall.folder}/fds"})
    rowcall.once()
    descriptors = (rowcall.folder / "fds").read_text().splitlines()[1:]
    assert descriptors
    assert [line for line in descriptors if "socket:" in line and int(line.split()[-3]) > 2] == []
