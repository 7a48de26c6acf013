import json
import os
import signal
from pathlib import Path

import pytest

from support.delivering import HOSTILE, assert_nowhere, complaints, deliver, failure_of, run_orders_example
from support.waiting import wait_until


def shell(command, **keys):
    return {"type": "shell", "command": command} | keys


def read(rowcall, name="got"):
    return (rowcall.folder / name).read_bytes().decode()


# Copies the environment exactly as the agent gave it, which no shell has tidied.
SAVE_ENVIRONMENT = ["cp", "/proc/self/environ", "environ"]


def environment(rowcall):
    return dict(entry.split("=", 1) for entry in read(rowcall, "environ").split("\0")[:-1])


def has_ended(pid):
    try:
        return ") Z " in Path(f"/proc/{pid}/stat").read_text()
    except OSError:
        return True


def test_each_row_arrives_on_stdin_as_a_line(db, rowcall):
    db.insert("a", HOSTILE)
    deliver(rowcall, shell("cat >> got"))
    assert rowcall.values(path="got") == ["a", HOSTILE]


def test_the_environment_is_clean_and_describes_the_event(db, rowcall):
    db.execute("""CREATE TABLE odd (id int PRIMARY KEY, v text, "a b" int, "a=b" int, none text, nul json)""")
    db.execute("""INSERT INTO odd VALUES (7, %s, 1, 2, NULL, '"a\\u0000"')""", HOSTILE)
    rowcall.environment["UNRELATED"] = "1"
    deliver(rowcall, shell(SAVE_ENVIRONMENT, env={"OWN": "id {{ id }}", "LANG": "C"}), table="odd")
    found = environment(rowcall)
    assert json.loads(found.pop("TriggerData"))["nul"] == "a\0"
    assert found == {
        "PATH": os.environ["PATH"],
        "HOME": str(rowcall.folder),
        "LANG": "C",
        "OWN": "id 7",
        "TriggerData_id": "7",
        "TriggerData_v": HOSTILE,
        "TriggerData_a b": "1",
        "TriggerData_none": "",
        "ROWCALL_ID": rowcall.runs()[0]["id"],
        "ROWCALL_JOB": "j",
        "ROWCALL_EVENT": "insert",
        "ROWCALL_TABLE": "odd",
        "ROWCALL_ATTEMPT": "1",
    }


SCRIPT = r"""
printf '%s\0' {{ v }} "{{ v }}" '{{ v }}' "$(printf %s {{ v }})" > got  # it's {{ v }}
show() { x={{ v }}; printf '%s\0' "$x"; }
show >> got
head -c -1 <<END >> got
{{ v }}
END
"""


@pytest.mark.parametrize("command", [SCRIPT, ["bash", "-ec", SCRIPT]], ids=["sh", "bash"])
def test_a_value_is_text_whatever_quotes_surround_it(db, rowcall, command):
    db.insert(HOSTILE)
    deliver(rowcall, shell(command))
    assert read(rowcall).split("\0") == [HOSTILE] * 6
    assert not (rowcall.folder / "ran").exists()


def test_an_item_of_a_list_is_one_argument_and_paths_start_at_the_config(db, rowcall):
    db.insert(HOSTILE)
    rowcall.write("bin/save", "#!/bin/sh\nprintf '%s\\0' \"$@\" > got\n").chmod(0o755)
    (rowcall.folder / "work").mkdir()
    deliver(rowcall, shell(["bin/save", "{{ v }}", "id={{ id }}", "{{ null }}"], directory="work"))
    assert read(rowcall, "work/got") == f"{HOSTILE}\0id=1\0\0"


def test_a_value_in_a_redirection_cannot_leave_its_folder(db, rowcall):
    db.insert("../escaped")
    (rowcall.folder / "spool").mkdir()
    reason = failure_of(rowcall, shell("cat > spool/{{ v }}"))
    assert reason == "a value in a redirection must be a plain name: not empty, no leading dot, no slash"
    assert not (rowcall.folder / "escaped").exists()


def test_a_batch_is_json_lines_without_row_variables(db, rowcall):
    db.insert(*"abcde")
    deliver(rowcall, shell('cat >> got; echo "$ROWCALL_EVENT$TriggerData$TriggerData_v" >> tries', batch=3))
    assert rowcall.values(path="got") == list("abcde")
    assert read(rowcall, "tries") == "insert\ninsert\n"


def test_variables_too_large_for_the_kernel_are_left_out(db, rowcall):
    wide = ", ".join(f"repeat('x', 100000) AS c{number}" for number in range(70))
    db.execute(f"CREATE TABLE wide AS SELECT 1 AS id, repeat('x', 200000) AS big, {wide}, 'z' AS last")
    deliver(
        rowcall,
        shell('cat > got; echo "${TriggerData-no} ${TriggerData_big-no} $TriggerData_last" > seen'),
        table="wide",
    )
    assert read(rowcall, "seen") == "no no z\n"
    assert rowcall.values("big", "got") == ["x" * 200000]


@pytest.mark.parametrize(
    "command, reason",
    [
        ("echo out; echo 'no\n\troom' >&2; exit 3", "exit code 3: no room"),
        ("kill -PIPE $$", "killed by SIGPIPE"),
        ("kill -TERM $$", "killed by SIGTERM"),
        (
            "head -c 9000000 /dev/zero | tr '\\0' x >&2; echo end >&2; false",
            f"exit code 1: ...{'x' * 397}end",
        ),
        (["no-such-program"], 'there is no program "no-such-program" in PATH'),
        (
            ["true", "{{ v }}"],
            "the values in the command and its env are too large for the kernel; read them from stdin",
        ),
        (
            ["true", '{{ "\\u0000" }}'],
            "a value in the command or its env holds a NUL character; read it from stdin",
        ),
    ],
    ids=["exit", "sigpipe", "sigterm", "flood", "missing", "too-large", "nul"],
)
def test_a_failure_says_why(db, rowcall, command, reason):
    db.insert("x" * 200000)
    assert failure_of(rowcall, shell(command)) == reason


def test_a_time_out_ends_the_process_group(db, rowcall):
    db.insert("a")
    command = "trap '' TERM; sleep 600 & echo $! > got; echo stuck >&2; wait"
    assert failure_of(rowcall, shell(command, timeout="1s")) == "timed out after 1s: stuck"
    wait_until(lambda: has_ended(int(read(rowcall))), "the background process to end")


def test_an_endless_flood_times_out(db, rowcall):
    db.insert("a")
    assert failure_of(rowcall, shell("yes >&2", timeout="500ms")).startswith("timed out after 500ms: ...")


def test_a_command_may_ignore_stdin_and_leave_a_process_behind(db, rowcall):
    db.insert("x" * 1_000_000)
    deliver(rowcall, shell("sleep 60 & echo $! > got", timeout="20s"))
    pid = int(read(rowcall))
    assert not has_ended(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_command_inherits_no_descriptor(db, rowcall):
    db.insert("a")
    deliver(rowcall, shell("exec ls /proc/self/fd > got"))
    assert read(rowcall).split() == ["0", "1", "2", "3"]  # The last is the folder that ls is reading.


@pytest.mark.concurrent
def test_commands_run_side_by_side(db, rowcall):
    db.insert(*"abc")
    command = "touch {{ v }}; until [ -e a -a -e b -a -e c ]; do sleep 0.02; done; cat >> got"
    deliver(rowcall, shell(command, concurrency=3, timeout="20s"))
    assert sorted(rowcall.values(path="got")) == list("abc")


def test_a_secret_reaches_only_the_variable_that_names_it(db, rowcall):
    db.insert("a")
    rowcall.environment |= {"TOKEN": "canary-token", "OTHER": "canary-other"}
    command = 'cat /proc/$$/cmdline /proc/$$/environ > got; echo "bad $KEY" >&2; false'
    done = deliver(rowcall, shell(command, env={"KEY": {"env": "TOKEN"}}), code=1)
    assert [entry for entry in read(rowcall).split("\0") if "canary" in entry] == ["KEY=canary-token"]
    assert rowcall.runs()[0]["error"] == "exit code 1: bad [redacted]"
    assert_nowhere(rowcall, "canary", done)


@pytest.mark.parametrize(
    "sink, complaint",
    [
        (shell([]), "command is empty"),
        (shell("{{ v }} a"), "command: a template cannot pick the program"),
        (shell(["v={{ v }}"]), "command: a template cannot pick the program"),
        (shell(["env", "{{ v }}"]), "command: a template cannot pick the program"),
        (shell(["curl", {"env": "HOME"}]), "a secret cannot be an argument, which every user can see"),
        (shell("echo {{ v }}", batch=2), "command: a template has no one row to read in a batch"),
        (shell("true", batch=2, format="text"), "a batch is made of JSON bodies"),
        (
            shell("true", env={"PATH": "{{ v }}"}),
            "PATH: a template cannot set PATH, which picks the code that runs",
        ),
        (shell("true", env={"ROWCALL_ID": "a"}), "ROWCALL_ID: rowcall sets this variable itself"),
        (shell("true", retry=3), "retry must be a list of the waits between tries"),
    ],
)
def test_an_unsafe_or_useless_setting_is_refused(offline, sink, complaint):
    offline.secret("shop-db", "dbname=unused")
    assert complaints(offline, sink, "--offline") == [complaint]


@pytest.mark.parametrize("options", [["-ceuo", "pipefail"], ["-c", "-o", "pipefail"]])
def test_the_script_of_a_list_is_found_after_any_options(db, rowcall, options):
    db.insert("$(echo run)")
    deliver(rowcall, shell(["bash", *options, "printf %s {{ v }} > got"]))
    assert read(rowcall, "got") == "$(echo run)"


def test_check_finds_a_missing_program_and_directory(rowcall):
    assert complaints(rowcall, shell(["ls -l"], directory="gone")) == [
        'there is no program "ls -l" in PATH',
        f"cannot enter the directory {rowcall.folder}/gone",
    ]


def test_the_example(db, rowcall):
    run_orders_example(db, rowcall, "shell.toml", {"/var/lib/rowcall/spool": rowcall.folder})
    assert rowcall.values("customer", "order-1.json") == ["O'Neil & Co"]
    assert read(rowcall, "orders.log") == "O'Neil & Co ordered for 19.90\n"
