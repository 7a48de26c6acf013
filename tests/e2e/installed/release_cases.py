"""The examples of the last release, whose source is in the folder that scripts/compat names."""

import os
import re
import shutil
import tomllib
from pathlib import Path

import pytest

from support.toml_text import toml_table

RELEASE = Path(os.environ["ROWCALL_TEST_RELEASE"])
PAGES = [RELEASE / "README.md", *sorted(RELEASE.glob("docs/*.md"))]
FILES = {path.name: path.read_text() for path in sorted(RELEASE.glob("conf/*.toml"))}
BLOCKS = {
    f"{page.name}-{number}": text
    for page in PAGES
    for number, text in enumerate(re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL), 1)
}
# What a secret must look like, by a word in its line or its name.
SECRETS = {
    "connection": "host=127.0.0.1 port=1 dbname=shop",
    "signing": "whsec_" + "A" * 32,
    "redis": "redis://127.0.0.1:1",
    "amqp|rabbit": "amqp://127.0.0.1:1",
    "nats": "nats://127.0.0.1:1",
    "smtp": "smtp://127.0.0.1:1",
    "LARGE": "1",
    "url": "https://127.0.0.1:1",
}


def provide_secrets(rowcall, text):
    for line in text.splitlines():
        for kind, name in re.findall(r'\b(secret|env) = "([\w.-]+)"', line):
            value = next((value for word, value in SECRETS.items() if re.search(word, line, re.IGNORECASE)), f"value-of-{name}" * 3)
            rowcall.secret(name, value) if kind == "secret" else rowcall.environment.update({name: value})


def completed(text):
    """A block may be a part of a file, or of a job or a sink."""
    config = tomllib.loads(text)
    if not config.keys() & {"agent", "vars", "databases", "jobs", "include"} and not isinstance(config.get("sinks"), dict):
        is_sink = config.keys() & {"type", "url", "body", "batch", "command", "headers", "expect", "reject_on", "signing_secret", "statements"}
        config = {"sinks": {"s": config}} if is_sink else {"jobs": {"j": config}}
    jobs, sinks, databases = (config.setdefault(each, {}) for each in ("jobs", "sinks", "databases"))
    for job in jobs.values():
        job.setdefault("sinks", ["s"])
        if not job.keys() & {"table", "tables", "schedule", "webhook_token"}:
            job |= {"table": "t", "cursor": "id"}
        if "changed" in job:
            job.setdefault("events", ["update"])
    named = [name for job in jobs.values() for name in job["sinks"]] + config.get("agent", {}).get("alerts", [])
    for name in named + [sink["after"] for sink in sinks.values() if "after" in sink]:
        sinks.setdefault(name, {"body": "{{ $Event }}"})
    for sink in sinks.values():
        if "type" not in sink:
            kafka = {"type": "kafka", "brokers": "127.0.0.1:1", "topic": "t"}
            http = {"type": "http", "url": "http://127.0.0.1:1"}
            by_key = {"properties": kafka, "command": {"type": "shell"}, "statements": {"type": "sql"}}
            sink |= next((by_key[key] for key in sink if key in by_key), http) | sink
    for name in [each["database"] for each in [*jobs.values(), *sinks.values()] if "database" in each] or ["shop"] * (not databases):
        databases.setdefault(name, {"connection": "dbname=shop"})
    tables = {f"{group}.{name}": keys for group in ("jobs", "sinks", "databases") for name, keys in config.pop(group).items()}
    top = toml_table("top", {"include": config.pop("include", None)}).removeprefix("[top]")
    return top + "".join(toml_table(*each) for each in (config | tables).items())


@pytest.mark.parametrize("name", [*FILES, *BLOCKS])
def test_an_example_is_still_accepted(offline, name):
    shutil.copytree(RELEASE / "conf", offline.folder, dirs_exist_ok=True)
    text = FILES.get(name) or BLOCKS[name]
    provide_secrets(offline, "\n".join([*FILES.values(), text]))
    offline.write("rowcall.toml", text if name in FILES else completed(text))
    offline.run("check", "--offline")
