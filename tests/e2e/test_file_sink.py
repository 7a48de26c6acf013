import json
import os
import resource
import subprocess

import pytest

from support.delivering import HOSTILE, complaints, deliver, failures, outage_of, run_orders_example
from support.waiting import wait_until


def test_a_text_body_stays_one_line(db, rowcall):
    db.insert("a\r\nb", "")
    deliver(rowcall, rowcall.file_sink(format="text", body="{{ id }}: {{ v }}.\n"))
    assert rowcall.output_file.read_bytes() == b"1: a\\r\\nb.\n2: .\n"


def test_a_dash_is_stdout(db, rowcall):
    values = [HOSTILE, "x" * 200_000]
    db.insert(*values)
    lines = deliver(rowcall, rowcall.file_sink(path="-")).stdout.split("\n")
    assert [json.loads(line)["v"] for line in lines[:-1]] == values


def test_stdout_without_a_reader_spends_no_try(db, rowcall):
    db.insert("a")
    rowcall.configure_job(rowcall.file_sink(path="-", retry=[]), start="beginning")
    reading, writing = os.pipe()
    os.close(reading)
    process = rowcall.spawn("run", "--once", stdout=writing)
    os.close(writing)
    assert process.wait() == 1 and "cannot write to stdout: Broken pipe" in process.log()
    assert json.loads(rowcall.once().stdout)["v"] == "a"


def test_a_stalled_reader_times_out_and_later_gets_whole_lines(db, rowcall):
    big = "x" * 200_000
    db.insert("a", big)
    rowcall.configure_job(rowcall.file_sink(path="-", retry=[], timeout="1s"), start="beginning")
    service = rowcall.start(stdout=subprocess.PIPE)
    assert wait_until(lambda: failures(rowcall)) == ["timed out after 1s: stdout is not being read"]
    db.insert("b")
    with service.process.stdout as lines:
        assert [json.loads(lines.readline())["v"] for _ in range(3)] == ["a", big, "b"]


def test_a_named_pipe_is_unreachable_until_it_is_read(db, rowcall):
    db.insert("a")
    os.mkfifo(rowcall.output_file)
    assert f"cannot open {rowcall.output_file}" in outage_of(rowcall, rowcall.file_sink())
    with open(os.open(rowcall.output_file, os.O_RDONLY | os.O_NONBLOCK)) as pipe:
        rowcall.once()
        assert json.loads(pipe.read())["v"] == "a"


@pytest.mark.parametrize("method", ["create", "nocreate", "copytruncate"])
def test_it_follows_logrotate(db, rowcall, method):
    db.insert("a")
    rowcall.configure_job(start="beginning")
    rowcall.start()
    rowcall.wait_for_values(["a"])
    rules = rowcall.write("logrotate.conf", f'"{rowcall.output_file}" {{\nrotate 1\n{method}\n}}\n')
    rules.chmod(0o600)
    subprocess.run(
        ["/usr/sbin/logrotate", "--force", "--state", rowcall.folder / "rotated", rules], check=True
    )
    db.insert("b")
    rowcall.wait_for_values(["b"])
    assert rowcall.values(path="out.jsonl.1") == ["a"]


@pytest.mark.parametrize(
    "body_format, left, kept",
    [
        ("json", '{"v":"old"}\n{"v":"' + "x" * 10_000, '{"v":"old"}\n'),
        ("json", '{"v', ""),
        ("json", '{"v":"old"}', '{"v":"old"}\n'),
        ("json", "a note", "a note\n"),
        ("text", "old\nwh", "old\n"),
        ("text", "[a note", "[a note\n"),
    ],
    ids=["torn", "torn-first", "whole", "foreign", "torn-text", "foreign-text"],
)
def test_half_a_line_is_removed_only_if_it_is_useless(db, rowcall, body_format, left, kept):
    db.insert("whole")
    rowcall.output_file.write_text(left)
    body, line = ({"v": "{{ v }}"}, '{"v":"whole"}\n') if body_format == "json" else ("{{ v }}", "whole\n")
    deliver(rowcall, rowcall.file_sink(format=body_format, body=body))
    assert rowcall.output_file.read_text() == kept + line


def test_a_write_that_does_not_fit_is_taken_back_and_spends_no_try(db, rowcall):
    db.insert("a" * 1000, "b" * 1000)
    before = json.dumps({"v": "x" * 8_000_000}) + "\n"
    rowcall.output_file.write_text(before)
    rowcall.configure_job(rowcall.file_sink(retry=[]), start="beginning")
    # A limit on the size of files ends a write halfway, as a full disk does. Python ignores its signal.
    limit = len(before) + 1500
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))}
    process = rowcall.spawn("run", "--once", restore_signals=False, **limited)
    assert process.wait() == 1 and f"cannot write to {rowcall.output_file}: File too large" in process.log()
    assert rowcall.output_file.stat().st_size == len(before)
    rowcall.once()
    assert rowcall.values()[1:] == ["a" * 1000, "b" * 1000]


def test_a_missing_folder_is_unreachable(db, rowcall):
    db.insert("a")
    path = rowcall.folder / "later" / "out"
    assert complaints(rowcall, rowcall.file_sink(path=path)) == [
        f"cannot write to {path}: No such file or directory"
    ]
    assert f"cannot open {path}: No such file or directory" in outage_of(
        rowcall, rowcall.file_sink(path=path)
    )
    path.parent.mkdir()
    rowcall.once()
    assert rowcall.values(path=path) == ["a"]


@pytest.mark.concurrent
def test_jobs_share_a_path_without_mixing_lines(db, rowcall):
    db.insert_many(5000, "x" * 500)
    jobs = {name: rowcall.job(start="beginning") for name in "ab"}
    rowcall.configure(
        jobs=jobs, sinks={"out": rowcall.file_sink(body=["{{ $Event.job }}", "{{ id }}", "{{ v }}"])}
    )
    rowcall.once()
    rows = rowcall.rows()
    for name in jobs:
        assert [number for job, number, _ in rows if job == name] == list(range(1, 5001))


@pytest.mark.parametrize(
    "keys, complaint",
    [
        ({"path": "{{ v }}.jsonl"}, "a template cannot pick the file"),
        ({"batch": 10}, "batch has no effect on a sink of type file"),
        ({"url": "http://localhost/"}, 'unknown key "url"'),
    ],
)
def test_an_unsafe_or_useless_setting_is_refused(offline, keys, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, offline.file_sink(**keys), "--offline") == [complaint]


def test_the_example(db, rowcall):
    run_orders_example(db, rowcall, "file.toml", {"/var/lib/rowcall/orders.jsonl": rowcall.output_file})
    (line,) = rowcall.rows()
    assert (line["id"], line["order"]["customer"]) == (rowcall.runs()[0]["id"], "O'Neil & Co")
