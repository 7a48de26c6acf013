"""`when`, on a job and on a sink, and the examples that fire on exactly one kind of change."""

from support.actions import failures
from support.events import changes, explain, poll, set_up_example, skips, watch


def start_with_orders(db, rowcall, example, count=1):
    set_up_example(db, rowcall, example)
    db.execute("INSERT INTO orders (number, status) SELECT 'N' || n, 'DRAFT' FROM generate_series(1, %s) n", count)
    assert poll(rowcall) == []


def after(db, rowcall, assignments):
    db.execute(f"UPDATE orders SET updated_at = now(), {assignments}")
    return poll(rowcall)


def fired(rows):
    return sorted((row["job"], row["number"]) for row in rows)


def test_a_release_fires_once(db, rowcall):
    start_with_orders(db, rowcall, "changes-release.toml")
    assert after(db, rowcall, "status = 'RELEASED'") == [{"event": "update", "number": "N1", "was": "DRAFT"}]
    assert after(db, rowcall, "total = 5") == []
    db.execute("INSERT INTO orders (number, status) VALUES ('N2', 'RELEASED'), ('N3', 'DRAFT')")
    assert poll(rowcall) == [{"event": "insert", "number": "N2", "was": None}]

    row, condition = {"id": 1, "status": "RELEASED", "total": 5}, "$Event.data.changed.status.newVal = 'RELEASED'"
    assert explain(rowcall, "releases", row, {"status": "DRAFT"})["fires"] == f"yes, since `when` holds: {condition}"
    assert explain(rowcall, "releases", row)["fires"] == f"yes, since `when` holds: {condition}"
    assert explain(rowcall, "releases", row, {"total": 4})["fires"] == f"no, since `when` is false: {condition}"


def test_a_change_from_one_value_to_another_or_to_one_of_several(db, rowcall):
    start_with_orders(db, rowcall, "changes-transitions.toml", 2)
    rows = after(db, rowcall, "status = 'APPROVED', total = id * 1000")
    assert fired(rows) == [("approved", "N1"), ("approved", "N2"), ("approved-large", "N2")]
    rows = after(db, rowcall, "status = CASE id WHEN 1 THEN 'SHIPPED' ELSE 'HELD' END")
    assert fired(rows) == [("closed", "N1")]
    assert after(db, rowcall, "status = 'APPROVED'") == []

    def verdicts(old, new, total):
        row, jobs = {"id": 1, "status": new, "total": total}, ("approved", "approved-large", "closed")
        return [explain(rowcall, job, row, {"status": old})["fires"].split(",")[0] for job in jobs]

    assert verdicts("DRAFT", "APPROVED", 1001) == ["yes", "yes", "no"]
    assert verdicts("DRAFT", "APPROVED", 5) == ["yes", "no", "no"]
    assert verdicts("DRAFT", "CANCELLED", 5) == ["no", "no", "yes"]


def test_a_field_of_a_json_column(db, rowcall):
    start_with_orders(db, rowcall, "changes-json-field.toml")
    assert after(db, rowcall, """address = '{"city": "Oslo", "zip": 1}'""") == []
    assert after(db, rowcall, """address = '{"city": "Oslo", "zip": 2}'""") == []
    assert after(db, rowcall, """address = '{"city": "Bodø", "zip": 2}'""") == [{"from": "Oslo", "to": "Bodø"}]

    row = {"id": 1, "address": {"city": "Bergen"}}
    assert '{"from":"Oslo","to":"Bergen"}' in explain(rowcall, "moved", row, {"address": {"city": "Oslo"}})["sinks"]
    assert explain(rowcall, "moved", row, {"address": {"city": "Bergen", "zip": 1}})["fires"].startswith("no")


def test_a_delete_and_firing_again(db, rowcall):
    start_with_orders(db, rowcall, "changes-delete-and-retry.toml", 2)
    for assignments in ("status = 'RELEASED' WHERE id = 1", "retry_count = 1", "retry_count = 2"):
        assert fired(after(db, rowcall, assignments)) == [("export", "N1")]
    assert after(db, rowcall, "total = 5") == []
    db.execute("DELETE FROM orders")
    assert fired(poll(rowcall)) == [("deleted", "N1")]

    row = {"id": 1, "status": "RELEASED", "retry_count": 1}
    condition = "$Event.data.oldData.status = 'RELEASED'"
    assert explain(rowcall, "deleted", row)["fires"] == f"yes, since `when` holds: {condition}"
    assert explain(rowcall, "deleted", row | {"status": "DRAFT"})["fires"].startswith("no, since `when`")
    assert explain(rowcall, "export", row, {"retry_count": None})["fires"].startswith("yes")


def test_a_body_built_by_a_block(db, rowcall):
    start_with_orders(db, rowcall, "changes-body.toml")
    assert after(db, rowcall, "status = 'RELEASED'") == [{"number": "N1"}]
    said = explain(rowcall, "status-changes", {"id": 1, "number": "N7", "status": "B"}, {"status": "A"})
    assert '{"number":"N7"}' in said["sinks"]


def test_an_error_in_when_makes_a_failed_run_that_can_be_retried(db, rowcall):
    watch(rowcall, when="$number(v) > 1")
    rowcall.once()
    db.insert("1", "x", "2", "y")
    assert changes(rowcall, code=1) == [("insert", None, "2")]
    assert [error.split(":")[0] for error in failures(rowcall)] == ["the job's `when` failed"] * 2
    watch(rowcall, when="v = 'x'")
    rowcall.run("retry", "j")
    assert changes(rowcall) == [("insert", None, "x")]
    assert skips(rowcall) == ["the job's `when` is false"]


def test_a_sinks_own_when_affects_that_sink_alone(db, rowcall):
    sinks = {"out": rowcall.file_sink(), "some": rowcall.file_sink(path="some.jsonl", when="$number(v) > 1")}
    rowcall.configure(jobs={"j": rowcall.job(start="beginning", sinks=list(sinks), when="v != '3'")}, sinks=sinks)
    db.insert("1", "x", "2", "3")
    rowcall.once(code=1)
    assert (rowcall.values(), rowcall.values(path="some.jsonl")) == (["1", "x", "2"], ["2"])
    assert skips(rowcall) == ["the sink's `when` is false"]
    assert [error.split(":")[0] for error in failures(rowcall)] == ["the sink's `when` failed"]


def test_the_names_of_an_insert_an_update_and_a_delete(db, rowcall):
    body = ["{{ trigger.event }}", "{{ trigger.record_id }}", "{{ trigger.record.v }}", "{{ trigger.old.v }}"]
    body += ["{{ v }}", "{{ $TriggerData.v }}", "{{@v}}>{{#v}}"]
    rowcall.configure_job(sink=rowcall.file_sink(body=body), events="*", start="beginning")
    for statement in ("INSERT INTO t (v) VALUES ('a')", "UPDATE t SET v = 'b'", "DELETE FROM t"):
        db.execute(statement)
        rowcall.once()
    assert rowcall.rows() == [
        ["create", 1, "a", None, "a", "a", ">a"],
        ["update", 1, "b", "a", "b", "b", "a>b"],
        ["delete", 1, None, "b", "b", "b", "b>"],
    ]
