"""Runs that the calendar starts, or a person."""

import pytest

from support.events import explain, poll, set_clock, set_up_example, take, watch


def ticks(rowcall, *moments):
    """What a `run --once` at each of these times delivers."""
    for moment in moments:
        set_clock(rowcall, moment)
        rowcall.once()
    return [row["tick"][:16] for row in take(rowcall)]


def schedule(rowcall, cron, **keys):
    job = {"schedule": cron, "sinks": "out"} | keys
    rowcall.configure(databases={}, jobs={"j": job}, sinks={"out": rowcall.file_sink()})


def test_a_job_without_a_table_fires_at_each_tick_and_missed_ones_become_one(offline):
    set_up_example(None, offline, "timing-schedule.toml")
    assert ticks(offline, "2031-01-01T12:00Z", "2031-01-02T05:28Z") == []
    assert explain(offline, "morning", {})["tick"] == "the next is at 2031-01-02T05:30:00.000Z"
    assert ticks(offline, "2031-01-02T05:31Z", "2031-01-02T05:32Z") == ["2031-01-02T05:30"]
    set_clock(offline, "2031-07-01T12:00Z")
    assert poll(offline) + poll(offline) == [{"source": "schedule", "tick": "2031-07-01T04:30:00.000Z"}]


def test_the_service_ticks_and_a_restart_neither_repeats_nor_loses_one(offline):
    schedule(offline, "@hourly", timezone="UTC")
    ticks(offline, "2031-01-01T00:10Z")
    offline.start()
    expected = [f"2031-01-01T0{hour}:00:00.000Z" for hour in (1, 2, 5)]
    for count in (1, 2):
        offline.advance_clock(3600)
        offline.wait_for_values(expected[:count], "tick")
    offline.stop()
    offline.once()
    offline.advance_clock(3 * 3600)
    offline.start()
    offline.wait_for_values(expected, "tick")


def test_a_skipped_or_repeated_hour_ticks_once(offline):
    schedule(offline, "30 2 * * *", timezone="Europe/Oslo")
    assert ticks(offline, "2031-03-29T12:00Z", "2031-03-30T01:01Z", "2031-03-30T12:00Z") == ["2031-03-30T01:00"]
    ticks(offline, "2031-10-25T12:00Z")
    assert ticks(offline, "2031-10-26T00:31Z", "2031-10-26T01:31Z") == ["2031-10-26T00:30"]


def test_a_clock_that_is_set_back_repeats_no_tick_unless_it_was_far_off(offline):
    schedule(offline, "@hourly", timezone="UTC")
    moments = ("2031-01-01T00:30Z", "2031-01-01T01:01Z", "2031-01-01T00:59Z", "2031-01-01T01:02Z")
    assert ticks(offline, *moments) == ["2031-01-01T01:00"]
    assert ticks(offline, "2030-01-01T00:30Z", "2030-01-01T01:01Z") == ["2030-01-01T01:00"]


@pytest.mark.parametrize("skip, expected", [([], ["2031-01-03T00:00"]), (["--skip"], [])])
def test_ticks_during_a_pause(offline, skip, expected):
    schedule(offline, "@daily", timezone="UTC")
    ticks(offline, "2031-01-01T12:00Z")
    offline.run("pause", "j")
    assert ticks(offline, "2031-01-03T12:00Z") == []
    offline.run("resume", "j", *skip)
    assert ticks(offline, "2031-01-03T13:00Z") == expected


def test_the_servers_zone_is_the_default_also_while_it_is_down(new_cluster, offline):
    cluster = new_cluster(timezone="Asia/Tokyo")
    offline.secret("shop-db", cluster.dsn("reader"))
    offline.configure(jobs={"j": {"schedule": "@daily", "sinks": "out"}}, sinks={"out": offline.file_sink()})
    assert ticks(offline, "2031-01-01T12:00Z", "2031-01-01T16:00Z") == ["2031-01-01T15:00"]
    cluster.stop()
    assert ticks(offline, "2031-01-02T16:00Z") == ["2031-01-02T15:00"]


def test_a_scheduled_table_is_polled_at_ticks_only_but_once_polls_at_once(db, rowcall):
    rowcall.configure_job(schedule="@daily", interval=None)
    set_clock(rowcall, "2031-01-01T12:00Z")
    rowcall.once()
    db.insert("a")
    rowcall.start()
    rowcall.run("fire", "j", "--row", '{"v": "by hand"}')
    rowcall.wait_for_values(["by hand"])
    rowcall.advance_clock(12 * 3600)
    rowcall.wait_for_values(["by hand", "a"])
    rowcall.stop()
    db.insert("b")
    rowcall.once()
    assert rowcall.values() == ["by hand", "a", "b"]


def test_a_manual_run_skips_the_jobs_conditions_and_timers(db, rowcall):
    db.insert("a")
    sink = rowcall.file_sink(body=["{{ $Event.id }}", "{{ trigger.source }}", "{{ v }}"], when="v != 'not here'")
    keys = {"where": "false", "when": "false", "debounce": "5s", "delay": "1h", "recheck": True}
    rowcall.configure_job(sink=sink, events="update", **keys)
    options = [("--key", '{"id": 1}'), ("--key", "1"), ("--row", '{"v": "given"}'), ("--row", '{"v": "not here"}')]
    ids = [rowcall.run("fire", "j", *option).stdout.strip() for option in options]
    assert poll(rowcall) == [[ids[0], "manual", "a"], [ids[1], "manual", "a"], [ids[2], "manual", "given"]]


def test_fire_takes_a_composite_key_of_one_of_several_tables(db, rowcall):
    db.execute("CREATE TABLE u (a int, b text, v text, PRIMARY KEY (a, b)); INSERT INTO u VALUES (1, 'x', 'found')")
    watch(rowcall, table=["t", "u"])
    for key in ('{"b": "x", "a": 1}', '[1, "x"]'):
        rowcall.run("fire", "j", "--table", "u", "--key", key)
    for key, message in [('{"a": 1}', 'the key has no "b"'), ('[2, "x"]', 'u has no row with the key [2, "x"]')]:
        assert message in rowcall.run("fire", "j", "--table", "u", "--key", key, code=1).stderr
    assert [event["data"]["newData"]["v"] for event in poll(rowcall)] == ["found"] * 2


def test_a_manual_run_of_a_paused_job_waits_and_says_so(offline):
    schedule(offline, "@weekly", timezone="UTC")
    offline.run("pause", "j")
    assert "waits until the job is no longer paused" in offline.run("fire", "j", "--row", "{}").stderr
    assert "has no table to look a key up in" in offline.run("fire", "j", "--key", "1", code=2).stderr
    assert poll(offline) == []
    offline.run("resume", "j")
    assert poll(offline) == [{}]
