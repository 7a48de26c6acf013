"""A table is replaced by another with the same rows. Its jobs go on, and only what was written fires."""

import pytest

from support.modes import CONTENTS, EveryMode, assert_goes_on, deleted, deliver_some_rows, emptied, inserted, numbered
from support.modes import with_unseen_changes

SERIAL = "id bigserial PRIMARY KEY, ts timestamptz DEFAULT now(), v text"


def swap(db, columns=SERIAL, rows="true", between=lambda: None):
    """Create, copy and rename. The new table's sequence goes on where the old one's was."""
    old_sequence = db.value("SELECT pg_get_serial_sequence('t', 'id')")
    db.execute(f"CREATE TABLE t_new ({columns}); INSERT INTO t_new (id, ts, v) SELECT id, ts, v FROM t WHERE {rows}")
    db.execute(f"SELECT setval(pg_get_serial_sequence('t_new', 'id'), last_value, is_called) FROM {old_sequence}")
    db.execute("ALTER TABLE t RENAME TO t_old")
    between()
    db.execute("ALTER TABLE t_new RENAME TO t; DROP TABLE t_old")


def widen(db):
    db.execute("ALTER TABLE t ALTER id TYPE int8, ALTER ts TYPE timestamptz; ALTER SEQUENCE t_id_seq AS int8")


MOVES = {
    "a swap": swap,
    "a swap that adds a column": lambda db: swap(db, f"{SERIAL}, n int NOT NULL DEFAULT 7"),
    "a swap that reorders the columns": lambda db: swap(db, ", ".join(reversed(SERIAL.split(", ")))),
    "a dump": lambda db: db.restore_own_dump(),
    "wider types": widen,
    "a numeric key": lambda db: db.execute("ALTER TABLE t ALTER id TYPE numeric"),
    "a rewrite": lambda db: db.execute("VACUUM FULL t"),
    "a reload": lambda db: db.execute("CREATE TEMP TABLE kept AS TABLE t; TRUNCATE t; INSERT INTO t TABLE kept"),
}


@pytest.fixture(autouse=True)
def narrow_types(db):
    db.execute("ALTER TABLE t ALTER id TYPE int4, ALTER ts TYPE timestamptz(3); ALTER SEQUENCE t_id_seq AS int4")


@pytest.mark.parametrize("contents", CONTENTS)
@pytest.mark.parametrize("move", ["a swap", "a dump", "wider types"])
def test_jobs_go_on_whatever_the_table_holds(db, rowcall, move, contents):
    jobs, unseen = contents(db, rowcall)
    MOVES[move](db)
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize("move", list(MOVES)[1:3] + list(MOVES)[5:])
def test_jobs_go_on_whatever_the_move(db, rowcall, move):
    jobs, unseen = with_unseen_changes(db, rowcall)
    MOVES[move](db)
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize("contents", [with_unseen_changes, emptied])
def test_a_poll_may_come_before_the_next_write(db, rowcall, contents):
    jobs, unseen = contents(db, rowcall)
    MOVES["a swap that adds a column"](db)
    jobs.expect(*unseen)
    assert_goes_on(db, jobs, [])


def test_a_poll_may_come_while_the_name_is_free(db, rowcall):
    jobs, unseen = with_unseen_changes(db, rowcall)
    swap(db, between=jobs.poll)
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize("move", ["a swap", "wider types"])
def test_a_service_goes_on(db, rowcall, move):
    jobs, unseen = with_unseen_changes(db, rowcall)
    rowcall.start()
    jobs.expect(*unseen)
    MOVES[move](db)
    assert_goes_on(db, jobs, [])
    rowcall.stop()
    jobs.expect()


@pytest.mark.parametrize("left_out", ["id % 4 = 1", "id > 30"], ids=["scattered", "the newest"])
def test_rows_that_a_swap_leaves_out_are_deletes(db, rowcall, left_out):
    jobs = deliver_some_rows(db, rowcall)
    values = db.column(f"SELECT v FROM t WHERE {left_out}")
    swap(db, rows=f"NOT ({left_out})")
    assert len(values) == 10
    assert_goes_on(db, jobs, deleted(*values))


def test_a_table_of_several_pages_is_not_sent_again(db, rowcall):
    jobs = EveryMode.started(rowcall)
    db.insert_many(2500)
    jobs.expect(*inserted("row") * 2500)
    swap(db)
    assert_goes_on(db, jobs, [])


@pytest.mark.parametrize("count", [3, 60])
@pytest.mark.parametrize("restart", ["TRUNCATE t RESTART IDENTITY", f"DROP TABLE t; CREATE TABLE t ({SERIAL})"])
def test_a_sequence_that_starts_again_is_noticed(db, rowcall, restart, count):
    """The new rows stay below the highest id that was sent, or pass it."""
    jobs = deliver_some_rows(db, rowcall)
    db.execute(restart)
    db.insert(*numbered("new", count))
    jobs.poll()
    db.insert("later")
    jobs.expect_arrived_or_unwell(*numbered("new", count), "later")


@pytest.mark.parametrize("time", ["now()", "NULL"])
def test_a_swap_that_changes_every_column_sends_no_row_again(db, rowcall, time):
    jobs = deliver_some_rows(db, rowcall, events="insert")
    db.execute(f"UPDATE t SET v = upper(v), ts = {time}")
    swap(db)
    jobs.sweep()
    unwell = jobs.unwell()
    for job in [job for job in jobs.jobs if not job.endswith("by-ts") and not job.endswith("-pattern")]:
        assert (jobs.events(job), jobs.events(f"{job}-pattern")) == ([], [])
        assert job in unwell and f"{job}-pattern" in unwell


@pytest.mark.parametrize("count", [3, 60])
def test_a_table_of_a_pattern_that_is_made_again_is_read_from_its_first_row(db, rowcall, count):
    db.insert(*numbered("old", 20))
    rowcall.configure_job(table="pub*.t")
    rowcall.once()
    db.execute(f"DROP TABLE t; CREATE TABLE t ({SERIAL})")
    db.insert(*numbered("new", count))
    rowcall.once()
    assert rowcall.values() == numbered("new", count)


@pytest.mark.parametrize(
    "before, migration",
    [
        ("ALTER id TYPE numeric(10, 0)", "ALTER id TYPE int8"),
        ("ADD u uuid DEFAULT gen_random_uuid()", "DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (u), ADD UNIQUE (id)"),
    ],
)
def test_jobs_go_on_under_a_key_of_another_kind(db, rowcall, before, migration):
    db.execute(f"ALTER TABLE t {before}")
    jobs, unseen = with_unseen_changes(db, rowcall)
    db.execute(f"ALTER TABLE t {migration}")
    assert_goes_on(db, jobs, unseen)


@pytest.mark.parametrize("is_swept", [True, False])
def test_a_detached_partition_that_matches_a_pattern_is_not_sent_again(db, rowcall, is_swept):
    db.execute(f"CREATE TABLE log ({SERIAL}) PARTITION BY RANGE (id); CREATE TABLE log_1 PARTITION OF log DEFAULT")
    rowcall.configure_job(table="log*")
    rowcall.once()
    db.execute("INSERT INTO log (v) VALUES ('sent')")
    rowcall.advance_clock(301)
    rowcall.once()
    if not is_swept:
        db.execute("INSERT INTO log (v) VALUES ('unread')")
    db.execute("ALTER TABLE log DETACH PARTITION log_1")
    assert ("was detached" in rowcall.once(code=None).stderr) != is_swept
    db.execute("INSERT INTO log_1 (v) VALUES ('new')")
    rowcall.once(code=int(not is_swept))
    assert rowcall.values() == ["sent"] + ["new"] * is_swept


def test_a_table_is_known_by_its_other_columns_when_one_is_converted(db, rowcall):
    db.execute("ALTER TABLE t ALTER ts SET DEFAULT '2020-01-01', ADD cents int DEFAULT 150")
    jobs = deliver_some_rows(db, rowcall, events="insert")
    db.execute("UPDATE t SET cents = 2")
    db.restore_own_dump()
    db.insert("after")
    jobs.expect(*inserted("after"))


def test_ids_that_a_poll_saw_free_may_be_used_again_after_a_swap(db, rowcall):
    jobs = deliver_some_rows(db, rowcall)
    db.execute("DELETE FROM t WHERE id > 38")
    jobs.expect(*deleted("sent 19", "sent 20"))
    db.execute("SELECT setval('t_id_seq', 38)")
    swap(db)
    db.insert(*numbered("new", 5))
    jobs.expect(*inserted(*numbered("new", 5)))


def test_an_id_below_the_start_of_the_sequence_is_no_sign_of_a_restart(db, rowcall):
    jobs, _ = emptied(db, rowcall)
    db.execute("INSERT INTO t (id, v) VALUES (-1, 'by hand')")
    jobs.expect(*inserted("by hand"))


def test_a_text_cursor_whose_sequence_starts_again_is_noticed(db, rowcall):
    db.execute("""CREATE TABLE p (id serial PRIMARY KEY, number text, v text); CREATE SEQUENCE numbers OWNED BY p.number;
        ALTER TABLE p ALTER number SET DEFAULT 'No-' || nextval('numbers'); INSERT INTO p (v) VALUES ('a'), ('b')""")
    rowcall.configure_job(table="p", cursor="number")
    rowcall.once()
    db.execute("TRUNCATE p RESTART IDENTITY; INSERT INTO p (v) VALUES ('new')")
    assert "set back" in rowcall.once(code=1).stderr
