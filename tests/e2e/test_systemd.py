"""The units, and what the service tells its manager."""

import os
import re
import subprocess

import pytest

from support import BINARY, ROOT

UNITS = ROOT / "systemd"
SERVICES = ["rowcall.service", "rowcall-once.service"]


def analyze(*arguments):
    done = subprocess.run(["systemd-analyze", *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_the_units_verify(tmp_path):
    for unit in UNITS.glob("rowcall*.[st][ei]*"):
        (tmp_path / unit.name).write_text(unit.read_text().replace("ExecStart=rowcall", f"ExecStart={BINARY}"))
    units = sorted(tmp_path.iterdir())
    assert len(units) == 3
    assert "rowcall" not in analyze("verify", "--man=no", *units).stderr


@pytest.mark.parametrize("service", SERVICES)
def test_a_service_has_an_exposure_of_at_most_2_in_10(service):
    assert "OK" in analyze("security", "--offline=true", "--threshold=20", UNITS / service).stdout


def test_both_services_run_in_the_same_sandbox():
    first, second = (re.search(r"^User=.*EPERM$", (UNITS / name).read_text(), re.M | re.S)[0] for name in SERVICES)
    assert first == second


def test_the_cron_line_prints_nothing_when_all_is_well(db, rowcall):
    user, program, *arguments = (ROOT / "packaging" / "rowcall.cron").read_text().splitlines()[-1].split()[5:]
    assert (user, program) == ("rowcall", "rowcall")
    rowcall.configure_job()
    rowcall.once()
    db.insert("a")
    done = rowcall.run(*arguments)
    assert (done.stdout, done.stderr, rowcall.values()) == ("", "", ["a"])


@pytest.mark.concurrent
def test_the_service_reports_ready_reloading_and_stopping(rowcall, manager):
    rowcall.configure_job()
    rowcall.start()
    manager.expect("READY=1")
    for config, taken in ((rowcall.config_file.read_text(), True), ("broken =", False)):
        rowcall.write("rowcall.toml", config)
        assert rowcall.reload() == taken
        manager.expect("RELOADING=1")
        manager.expect("READY=1")
    rowcall.stop()
    manager.expect("STOPPING=1")


def test_the_service_reports_its_status(rowcall, manager):
    rowcall.configure_job()
    rowcall.start()
    assert "job" in manager.expect("STATUS=")


def test_the_watchdog_is_fed_while_the_database_is_silent(db, rowcall, manager, new_proxy):
    proxy = new_proxy(db.cluster.port)
    proxy.silence()
    rowcall.secret("shop-db", db.dsn(port=proxy.port))
    rowcall.configure_job()
    rowcall.start(env={"WATCHDOG_USEC": "500000"})
    for _ in range(3):
        assert manager.expect("WATCHDOG=") == "WATCHDOG=1"


def test_a_credential_comes_before_the_secrets_folder(db, rowcall):
    credential = rowcall.write("credentials/shop-db", db.dsn())
    rowcall.secret("shop-db", db.dsn() + " dbname=missing")
    db.insert("a")
    rowcall.configure_job(start="beginning")
    rowcall.once(env={"CREDENTIALS_DIRECTORY": str(credential.parent)})
    assert rowcall.values() == ["a"]


def test_the_journal_gets_levels_and_no_second_timestamp(rowcall):
    rowcall.configure_job(table="missing")
    with open(rowcall.folder / "journal", "w") as journal:
        stream = os.fstat(journal.fileno())
        env = {"JOURNAL_STREAM": f"{stream.st_dev}:{stream.st_ino}"}
        assert rowcall.spawn("run", "--once", env=env, stderr=journal).wait() == 1
    log = (rowcall.folder / "journal").read_text()
    assert re.fullmatch(r"(<3>.*\n)+", log) and not re.search(r"\d\d:\d\d:\d\d", log)
