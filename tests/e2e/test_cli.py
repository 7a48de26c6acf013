"""The command line itself: help, usage errors and where the configuration comes from."""

import re
import subprocess

import pytest
from support import BINARY, ROOT


def commands(agent):
    return re.findall(r"(?m)^  ([a-z-]+) ", agent.run("--help").stdout)


def test_version(offline):
    assert re.fullmatch(r"rowcall \d+\.\d+\.\d+\n", offline.run("--version").stdout)


def test_no_command_prints_the_help_as_an_error(offline):
    done = offline.run(code=2)
    assert (done.stdout, done.stderr) == ("", offline.run("help").stdout)


def test_the_manual_has_every_command_with_exactly_its_options(offline):
    documented = {}
    for section in re.split(r"(?m)^### ", (ROOT / "docs" / "commands.md").read_text())[1:]:
        for name in re.findall(r"`([a-z-]+)", section.splitlines()[0]):
            documented[name] = set(re.findall(r"(?m)^\| `(--[a-z]+)", section))
    accepted = {
        name: set(re.findall(r"(?m)^ +(--[a-z]+)", offline.run(name, "--help").stdout)) for name in commands(offline)
    }
    assert documented == accepted


@pytest.mark.parametrize(
    ("words", "message", "hint"),
    [
        ("stauts", 'unknown command "stauts"', 'did you mean "status"?'),
        ("xyzzy", 'unknown command "xyzzy"', "`rowcall --help` lists the commands"),
        ("check --ofline", "check has no option --ofline", 'did you mean "--offline"?'),
        ("init t --conection=password=canary", "init has no option --conection", 'did you mean "--connection"?'),
        ("check --offline=false", "--offline takes no value", "see `rowcall check --help`"),
        ("test", "test needs JOB", "see `rowcall test --help`"),
        ("test j --row", "--row needs a value", "see `rowcall test --help`"),
        ("test j --row 1 --row 2", "--row is given twice", "see `rowcall test --help`"),
        ("run orders", "run takes 0 arguments, not 1", "see `rowcall run --help`"),
        ("reset j", "reset needs --to or --accept", "see `rowcall reset --help`"),
        ("fire j --key 1 --row 2", "fire needs --key or --row, not both", "see `rowcall fire --help`"),
    ],
)
def test_wrong_usage(offline, words, message, hint):
    assert offline.run(*words.split(), code=2).stderr == f"rowcall: {message}\nhint: {hint}\n"


@pytest.mark.parametrize("words", ["-c a,b=.toml check", "check --config a,b=.toml", "--config=a,b=.toml check"])
def test_the_config_option_beats_the_variable_wherever_it_stands(offline, words):
    offline.write("a,b=.toml", "oops = 1")
    assert offline.run(*words.split(), code=78).stdout.startswith('a,b=.toml:1: unknown key "oops"')


def test_a_missing_configuration_says_how_to_name_one(offline):
    assert offline.run("test", "j", code=78).stderr.splitlines() == [
        f"cannot read {offline.config_file}: No such file or directory",
        "rowcall: the configuration cannot be used",
        "hint: name the file with --config or $ROWCALL_CONFIG; `rowcall init TABLE` prints a first one",
    ]


@pytest.mark.parametrize("words", [["-1 + 3"], ["--", "-1 + 3"], ["-c", "unused.toml", "-(-2)"]])
def test_an_expression_may_start_with_a_minus(offline, words):
    assert offline.run("eval", *words).stdout == "2\n"


def test_output_that_cannot_be_written_is_a_failure():
    with open("/dev/full", "w") as full:
        done = subprocess.run([BINARY, "--help"], stdout=full, stderr=subprocess.PIPE, text=True)
    assert (done.returncode, done.stderr) == (1, "rowcall: cannot write the output: No space left on device\n")
