"""Debounce, delays, due dates and rechecks, with the agent's clock moved by hand."""

import pytest

from support.actions import failures
from support.events import brief, changes, explain, planned, poll, set_clock, set_up_example, skips, watch
from support.waiting import wait_for_value, wait_until

HOUR = 3600
DAY = 24 * HOUR


def at(rowcall, moment):
    set_clock(rowcall, moment)
    return poll(rowcall)


def timers(rowcall):
    return rowcall.job_status()["timers"]


# The examples


def test_a_reminder_for_an_invoice_that_is_still_unpaid(db, rowcall):
    set_up_example(db, rowcall, "timing-invoice-reminder.toml")
    rowcall.once()
    db.execute("INSERT INTO invoices (customer) VALUES ('late'), ('prompt')")
    assert at(rowcall, "2031-01-01T12:00Z") == []
    assert (timers(rowcall), [time[:15] for time in planned(rowcall)]) == (2, ["2031-01-22T12:0"] * 2)
    db.execute("UPDATE invoices SET paid = true WHERE customer = 'prompt'")
    assert at(rowcall, "2031-01-22T11:58Z") == []
    assert at(rowcall, "2031-01-22T12:02Z") == [{"invoice": 1, "remind": "late"}]
    assert (timers(rowcall), skips(rowcall)) == (0, ["recheck: the job's `when` no longer holds"])
    runs = explain(rowcall, "invoice-reminder", {"id": 1, "paid": False})["runs"]
    assert runs.startswith("at 2031-02-12T12:0") and runs.endswith(", if the row still passes then")


def test_a_notice_on_the_day_before_a_meeting(db, rowcall):
    set_up_example(db, rowcall, "timing-meeting-notice.toml")
    add = "INSERT INTO meetings (title, address, starts_at) VALUES (%s, 'Old St', %s)"
    db.execute(add, "past", "2030-01-01 09:00Z")
    db.execute(add, "moved", "2031-01-10 09:00Z")
    assert at(rowcall, "2031-01-01T00:00Z") == []
    db.execute(add, "deleted", "2031-01-20 23:30Z")  # In Oslo, that is on the 21st.
    rowcall.once()
    assert planned(rowcall) == ["2031-01-09T09:00:00.000Z", "2031-01-20T09:00:00.000Z"]

    db.execute("UPDATE meetings SET starts_at = '2031-07-10 09:00Z' WHERE title = 'moved'")
    db.execute("DELETE FROM meetings WHERE title = 'deleted'")
    rowcall.once()
    (notice,) = rowcall.runs("--status", "queued")
    assert notice["next_try"] == "2031-07-09T08:00:00.000Z"
    assert skips(rowcall) == [
        'it was due at 2029-12-31T09:00:00.000Z, and if_past is "skip"',
        f"replaced by {notice['id']}",
        "cancelled: the row was deleted",
    ]
    db.execute("UPDATE meetings SET address = 'New St'")
    assert at(rowcall, "2031-07-09T07:58Z") == []
    assert rowcall.runs("--status", "queued") == [notice]
    assert at(rowcall, "2031-07-09T08:00:01Z") == [{"tomorrow": "moved", "address": "New St"}]


def test_a_reminder_before_an_appointment_whose_time_is_in_a_column(db, rowcall):
    set_up_example(db, rowcall, "timing-appointment.toml")
    at(rowcall, "2031-01-01T00:00Z")
    db.execute("INSERT INTO appointments VALUES (1, 'early', '2031-01-10', '01:30'), (2, 'open', '2031-07-10', NULL)")
    rowcall.once()
    assert planned(rowcall) == ["2031-01-09T22:30:00.000Z", "2031-07-10T05:00:00.000Z"]
    db.execute("UPDATE appointments SET starts = '15:00' WHERE id = 2")
    assert at(rowcall, "2031-01-10T00:00Z") == [{"remind": "early"}]
    assert planned(rowcall) == ["2031-07-10T11:00:00.000Z"]
    row = '{"id": 3, "day": "2031-02-01", "starts": "12:00:00"}'
    assert "at 2031-02-01T09:00:00.000Z" in rowcall.run("test", "appointment-reminder", "--row", row).stdout


@pytest.mark.parametrize(
    "at_column, columns, message",
    [("nope", None, '"nope" is no column of t'), ("id", None, "of type int8"), ("v", ["ts"], "not among columns")],
)
def test_check_examines_at_column(db, rowcall, at_column, columns, message):
    rowcall.configure_job(due={"column": "ts", "at_column": at_column}, columns=columns)
    done = rowcall.run("check", code=None)
    assert done.returncode != 0 and message in done.stdout + done.stderr


def test_thanks_for_a_contract_that_was_not_withdrawn(db, rowcall):
    set_up_example(db, rowcall, "timing-contract-thanks.toml")
    at(rowcall, "2031-03-01T12:00Z")
    db.execute("INSERT INTO contracts (customer) VALUES ('kept'), ('withdrawn'), ('unsigned')")
    assert (poll(rowcall), planned(rowcall)) == ([], [])
    db.execute("UPDATE contracts SET signed_on = '2031-03-01' WHERE customer <> 'unsigned'")
    assert (poll(rowcall), planned(rowcall)) == ([], ["2031-03-02T00:00:00.000Z"] * 2)
    db.execute("UPDATE contracts SET withdrawn = true WHERE customer = 'withdrawn'")
    assert at(rowcall, "2031-03-02T00:00:01Z") == [{"thank": "kept"}]
    assert skips(rowcall) == ["recheck: the job's `when` no longer holds"]


def test_fifty_quick_edits_give_one_run_and_a_short_lived_row_none(db, rowcall):
    set_up_example(db, rowcall, "timing-debounce.toml", {'"1s"': '"20ms"'})
    db.execute("INSERT INTO documents (title) VALUES ('draft 0')")
    rowcall.once()
    rowcall.start()
    db.execute("INSERT INTO documents (title) VALUES ('brief')")
    wait_for_value(lambda: timers(rowcall), 1)
    for number in range(1, 51):
        db.execute("UPDATE documents SET title = %s WHERE id = 1", f"draft {number}")
        if number % 25 == 1:
            rowcall.wait_for_poll()
    db.execute("DELETE FROM documents WHERE id = 2")
    rowcall.wait_for_poll()
    assert (timers(rowcall), rowcall.rows()) == (1, [])
    rowcall.advance_clock(120)
    wait_for_value(rowcall.rows, [{"event": "update", "was": "draft 0", "is": "draft 50"}])
    assert timers(rowcall) == 0


# Debounce


def debounce(db, rowcall, statements, **keys):
    """Has a service see each statement in a poll of its own, kills it, and gives what `--once` then delivers."""
    watch(rowcall, debounce="1h", debounce_max="2h", **keys)
    rowcall.once()
    rowcall.start()
    for statement in statements:
        db.execute(statement)
        rowcall.wait_for_poll()
    rowcall.kill()
    assert rowcall.rows() == []
    return poll(rowcall)


def test_how_changes_merge_and_that_they_survive_a_crash(db, rowcall):
    db.execute("INSERT INTO t (id, v) VALUES (1, 'a'), (2, 'b'), (3, 'c')")
    first = "UPDATE t SET v = v || '1'; DELETE FROM t WHERE id = 3; INSERT INTO t (id, v) VALUES (4, 'd')"
    second = """DELETE FROM t WHERE id = 1; UPDATE t SET v = 'b' WHERE id = 2;
                INSERT INTO t (id, v) VALUES (3, 'c2'); UPDATE t SET v = 'd2' WHERE id = 4"""
    found = brief(debounce(db, rowcall, [first, second]))
    assert sorted(found, key=str) == [("delete", "a", None), ("insert", None, "d2"), ("update", "c", "c2")]


def test_when_judges_the_merged_change(db, rowcall):
    db.insert("a")
    edits = ["UPDATE t SET v = 'b'", "UPDATE t SET v = 'c'"]
    events = debounce(db, rowcall, edits, when="data.changed.v.(oldVal = 'a' and newVal = 'c')")
    assert brief(events) == [("update", "a", "c")]


@pytest.mark.parametrize("events, last", [("*", ("delete", 2, None)), (["insert", "update"], ("insert", None, 2))])
def test_deleting_one_row_of_an_entity_does_not_undo_the_insert_of_another(db, rowcall, events, last):
    statements = ["INSERT INTO t (v) VALUES ('x'), ('x')", "DELETE FROM t WHERE id = 2"]
    assert brief(debounce(db, rowcall, statements, entity="v", events=events), "id") == [last]


@pytest.mark.parametrize("quiet", ["5m", "1h"])
def test_a_row_that_never_stops_changing_fires_after_debounce_max(db, rowcall, quiet):
    db.insert("0")
    watch(rowcall, debounce=quiet, debounce_max="10m")
    rowcall.once()
    rowcall.start()
    for number in (1, 2, 3):
        db.execute("UPDATE t SET v = %s", str(number))
        rowcall.wait_for_poll()
        assert rowcall.rows() == []
        rowcall.advance_clock(240)
    wait_for_value(lambda: brief(rowcall.rows()), [("update", "0", "3")])


def test_once_ends_the_debounce_but_not_the_delay_after_it(db, rowcall):
    db.insert("a", "a", "b")
    watch(rowcall, start="beginning", debounce="5s", delay="1h", entity="v")
    assert (poll(rowcall), timers(rowcall)) == ([], 2)
    rowcall.advance_clock(HOUR)
    assert changes(rowcall, "id") == [("insert", None, 2), ("insert", None, 3)]


# `delay` and `due`


def plan(db, rowcall, kind, *values, timezone=None, **due):
    db.execute(f"ALTER TABLE t ADD d {kind}")
    for value in values:
        db.execute("INSERT INTO t (v, d) VALUES (%s, %s)", value, value)
    set_clock(rowcall, "2031-01-01T00:00Z")
    rowcall.configure_job(due={"column": "d", "existing": True} | due, timezone=timezone)


OSLO = {"timezone": "Europe/Oslo"}


@pytest.mark.parametrize(
    "kind, value, keys, expected",
    [
        ("timestamptz", "2031-03-29 12:00+01", OSLO | {"offset": "1d"}, "2031-03-30T10:00"),
        ("timestamptz", "2031-03-29 12:00+01", OSLO | {"offset": "24h"}, "2031-03-30T11:00"),
        ("date", "2031-03-30", OSLO | {"at": "02:30"}, "2031-03-30T01:00"),  # Skipped: at the change.
        ("date", "2031-10-26", OSLO | {"at": "02:30"}, "2031-10-26T00:30"),  # Repeated: the first time.
        ("timestamp", "2031-06-01 12:00", OSLO | {"offset": "-30m"}, "2031-06-01T09:30"),
        ("timestamp", "2031-06-01 12:00", {}, "2031-06-01T12:00"),
    ],
)
def test_when_a_row_is_due(db, rowcall, kind, value, keys, expected):
    plan(db, rowcall, kind, value, **keys)
    assert (poll(rowcall), planned(rowcall)) == ([], [f"{expected}:00.000Z"])


def test_a_timer_holds_back_no_other_event_and_survives_a_crash(db, rowcall):
    plan(db, rowcall, "date", "2031-01-03", "2031-01-02", None, "infinity", "2020-01-01")
    rowcall.start()
    rowcall.wait_for_values(["2020-01-01"])
    wait_until(lambda: rowcall.runs("--status", "ok"))
    ids = [run["id"] for run in rowcall.runs("--status", "queued")]
    rowcall.kill()
    rowcall.start()
    rowcall.advance_clock(DAY)
    rowcall.wait_for_values(["2020-01-01", "2031-01-02"])
    rowcall.advance_clock(DAY)
    rowcall.wait_for_values(["2020-01-01", "2031-01-02", "2031-01-03"])
    rowcall.stop()
    assert [run["id"] for run in rowcall.runs("--status", "ok")][1:] == ids


def test_a_debounced_row_is_due_in_the_servers_zone_and_not_the_hosts(db, rowcall):
    db.execute("INSERT INTO t (ts) VALUES ('2099-01-01 12:00Z')")
    rowcall.configure_job(debounce="1s", due={"column": "ts", "at": "10:00", "existing": True})
    rowcall.once(env={"TZ": "Asia/Tokyo"})
    assert planned(rowcall) == ["2099-01-01T10:00:00.000Z"]


def test_existing_rows_are_planned_only_on_request(db, rowcall):
    plan(db, rowcall, "date", "2031-02-01", existing=False)
    assert (poll(rowcall), planned(rowcall)) == ([], [])


def test_a_timer_that_passed_during_downtime_runs_even_with_if_past_skip(db, rowcall):
    plan(db, rowcall, "date", "2020-01-01", "2031-02-01", if_past="skip")
    assert poll(rowcall) == []
    assert [row["v"] for row in at(rowcall, "2031-06-01T00:00Z")] == ["2031-02-01"]


def test_a_value_that_is_no_date_makes_a_failed_run(db, rowcall):
    plan(db, rowcall, "text", "soon")
    rowcall.once(code=1)
    assert failures(rowcall) == ['column "d" holds no date or timestamp for due']


def test_a_clock_that_goes_back_repeats_nothing(db, rowcall):
    plan(db, rowcall, "date", "2031-01-02")
    moments = ("2031-01-01T12:00Z", "2031-01-02T12:00Z", "2031-01-01T12:00Z", "2031-01-02T12:00Z")
    assert [len(at(rowcall, moment)) for moment in moments] == [0, 1, 0, 0]


def test_timers_wait_while_the_job_is_paused_and_outlast_a_reset(db, rowcall):
    plan(db, rowcall, "date", "2031-01-02")
    rowcall.once()
    rowcall.run("pause", "j")
    assert at(rowcall, "2031-01-03T00:00Z") == []
    rowcall.run("resume", "j", "--skip")
    assert len(poll(rowcall)) == 1


def test_give_up_after_counts_from_when_a_run_is_due(db, rowcall):
    db.insert("a")
    rowcall.configure_job(sink=rowcall.file_sink(give_up_after="1h"), start="beginning", delay="1d")
    rowcall.once()
    rowcall.advance_clock(DAY + 60)
    assert len(poll(rowcall)) == 1


# `replace_pending` and `recheck`


@pytest.mark.parametrize("replace, values", [(False, "abc"), (True, "c")])
def test_replace_pending_keeps_the_newest_run_of_an_entity(db, rowcall, replace, values):
    db.insert("a")
    watch(rowcall, start="beginning", delay="1h", replace_pending=replace, when="v != 'unwanted'")
    for value in ("b", "c", "unwanted"):
        rowcall.once()
        db.execute("UPDATE t SET v = %s", value)
    rowcall.once()
    rowcall.advance_clock(HOUR)
    assert [new for _, _, new in changes(rowcall)] == list(values)


def test_leaving_where_cancels_a_run(db, rowcall):
    db.insert("a")
    watch(rowcall, start="beginning", events=["insert", "update"], where="v = 'a'", delay="1h", replace_pending=True)
    rowcall.once()
    db.execute("UPDATE t SET v = 'b'")
    rowcall.once()
    assert (timers(rowcall), skips(rowcall)) == (0, ["cancelled: the row left `where`"])


@pytest.mark.parametrize("events", ["insert", ["insert", "update"]])
def test_a_deletion_that_no_sweep_has_seen_cancels_a_run(db, rowcall, events):
    db.insert("a", "b")
    watch(rowcall, cursor="id", start="beginning", events=events, delay="1h", replace_pending=True)
    rowcall.once()
    db.execute("DELETE FROM t WHERE v = 'a'")
    rowcall.advance_clock(HOUR)
    assert (changes(rowcall), skips(rowcall)) == ([("insert", None, "b")], ["cancelled: the row was deleted"])


def test_recheck_skips_a_row_that_is_gone_or_no_longer_passes(db, rowcall):
    db.insert("1", "1", "1", "1", "1")
    rowcall.configure_job(start="beginning", delay="1h", recheck=True, where="9 / v::int > 1", when="v != '2'")
    rowcall.once()
    db.execute("DELETE FROM t WHERE id = 1; UPDATE t SET v = (ARRAY['9', '2', '0', '3'])[id - 1]")
    rowcall.advance_clock(HOUR)
    assert [row["id"] for row in poll(rowcall, code=1)] == [5]
    assert skips(rowcall) == [
        "recheck: the row is gone",
        "recheck: the row no longer passes `where`",
        "recheck: the job's `when` no longer holds",
    ]
    (retrying,) = rowcall.runs("--status", "queued")
    assert retrying["tries"] == 1 and "division by zero" in retrying["error"]


def test_under_recheck_a_bare_column_is_current_and_the_change_stays(db, rowcall):
    db.insert("a", "gone")
    sink = rowcall.file_sink(body=["{{ $Event.event }}", "{{ v }}", "{{@v}}", "{{#v}}"])
    when = "data.changed.v.newVal = 'b' or trigger.event = 'delete'"
    rowcall.configure_job(sink=sink, events="*", when=when, delay="1h", recheck=True)
    rowcall.once()
    db.execute("UPDATE t SET v = 'b' WHERE id = 1; DELETE FROM t WHERE id = 2")
    rowcall.once()
    db.execute("UPDATE t SET v = 'c'")
    rowcall.advance_clock(HOUR)
    assert poll(rowcall) == [["update", "c", "a", "b"], ["delete", "gone", "gone", None]]


def test_a_recheck_waits_for_a_database_that_is_down(private_db, offline):
    private_db.insert("a")
    offline.configure_job(sink=offline.file_sink(retry=[]), start="beginning", delay="1h", recheck=True)
    offline.once()
    private_db.cluster.stop()
    offline.advance_clock(HOUR)
    assert poll(offline, code=1) == []
    (run,) = offline.runs()
    assert (run["status"], run["tries"], run["error"].split(":")[0]) == ("queued", 0, "cannot recheck the row")
    private_db.cluster.start()
    assert [row["v"] for row in poll(offline)] == ["a"]


def test_several_tables_have_their_own_cursors_and_entities(db, rowcall):
    db.execute("CREATE TABLE u (id int PRIMARY KEY, made timestamptz DEFAULT now(), v text)")
    tables = ["t", {"name": "public.u", "cursor": "made", "where": "v <> 'no'"}]
    sink = rowcall.file_sink(body=["{{ trigger.collection }}", "{{ v }}"])
    rowcall.configure_job(sink=sink, table=tables, debounce="5s", delay="1h", replace_pending=True, recheck=True)
    rowcall.once()
    db.execute("INSERT INTO t (v) VALUES ('a'); INSERT INTO u (id, v) VALUES (1, 'b'), (2, 'no')")
    rowcall.once()
    rowcall.advance_clock(HOUR)
    assert poll(rowcall) == [["t", "a"], ["public.u", "b"]]
    rowcall.run("reset", "j", "--table", "t", "--to", "beginning")
    rowcall.once()
    rowcall.advance_clock(HOUR)
    assert poll(rowcall) == [["t", "a"]]
