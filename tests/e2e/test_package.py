"""`cmake --install`, the Debian package and the image, each below a temporary root. scripts/compat tries them in clean roots."""

import json
import os
import re
import subprocess
from pathlib import Path

import pytest

from support import BINARY, ROOT
from support.waiting import wait_until

pytestmark = pytest.mark.packaging


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    return output(ROOT / "scripts" / "package", BINARY.parent, tmp_path_factory.mktemp("dist")).strip()


def dpkg(root, *arguments):
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    options = [f"--root={root}", f"--log={root}/dpkg.log", "--force-depends", "--force-script-chrootless"]
    env = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin"}
    output(*["fakeroot"] * (os.geteuid() != 0), "dpkg", *options, *arguments, env=env)


def commands(rowcall):
    found = re.findall(r"^  ([a-z-]+) ", rowcall.run("--help").stdout, re.M)
    assert "run" in found
    return found


def test_cmake_installs_a_program_that_runs_a_job(db, rowcall):
    prefix = rowcall.folder / "prefix"
    output("cmake", "--install", BINARY.parent, "--prefix", prefix)
    assert (prefix / "lib/systemd/system/rowcall.service").is_file()
    rowcall.command = [prefix / "bin/rowcall"]
    db.insert("a")
    rowcall.configure_job(start="beginning")
    rowcall.once()
    assert rowcall.values() == ["a"]


def test_the_package_has_the_programs_version_and_depends_on_its_libraries(package, offline):
    assert output("dpkg-deb", "--field", package, "Version").split("+deb")[0] == offline.run("--version").stdout.split()[1]
    depends = output("dpkg-deb", "--field", package, "Depends")
    for library in ("libpq5", "libsqlite3-0", "libcurl4", "libsystemd0", "tzdata"):
        assert library in depends


def test_the_package_holds_what_an_operator_needs(package):
    listed = {line.split()[-1] for line in output("dpkg-deb", "--contents", package).splitlines()}
    assert listed >= {
        "./etc/logrotate.d/rowcall",
        "./etc/rowcall/rowcall.toml",
        "./usr/bin/rowcall",
        "./usr/lib/systemd/system/rowcall.service",
        "./usr/lib/systemd/system/rowcall-once.service",
        "./usr/lib/systemd/system/rowcall-once.timer",
        "./usr/share/bash-completion/completions/rowcall",
        "./usr/share/doc/rowcall/changelog.Debian.gz",
        "./usr/share/doc/rowcall/changelog.gz",
        "./usr/share/doc/rowcall/copyright",
        "./usr/share/doc/rowcall/docs/operations.md",
        "./usr/share/doc/rowcall/examples/rowcall.cron",
        "./usr/share/man/man1/rowcall.1.gz",
        "./usr/share/rowcall/rowcall.schema.json",
    }
    assert not any("/docs/dev/" in path for path in listed)


def test_the_sample_config_runs_and_an_upgrade_keeps_config_and_state(package, db, rowcall):
    root = rowcall.folder / "root"
    dpkg(root, "--install", package)
    assert (root / "etc/passwd").read_text().startswith("rowcall:")
    config = root / "etc/rowcall/rowcall.toml"
    rowcall.command = [root / "usr/bin/rowcall"]
    rowcall.environment |= {"ROWCALL_CONFIG": str(config), "STATE_DIRECTORY": str(root / "var/lib/rowcall")}
    rowcall.run("check", "--offline")

    head, example = config.read_text().split("\n#\n", 1)
    edited = head + "\n" + re.sub(r"(?m)^# ?", "", example).replace("/var/log", f"{root}/var/log")
    config.write_text(edited)
    (root / "etc/rowcall/secrets/rowcall-db").write_text(db.dsn())
    db.execute("CREATE TABLE orders (id serial PRIMARY KEY); INSERT INTO orders DEFAULT VALUES")
    rowcall.once()

    db.execute("INSERT INTO orders DEFAULT VALUES")
    unpacked, newer = rowcall.folder / "unpacked", rowcall.folder / "newer.deb"
    output("dpkg-deb", "--raw-extract", package, unpacked)
    output("sed", "-i", "s/^Version: .*/&.1/", unpacked / "DEBIAN/control")
    output("dpkg-deb", "-Znone", "--build", unpacked, newer)
    dpkg(root, "--install", newer)
    assert config.read_text() == edited
    rowcall.once()
    assert rowcall.values("id", root / "var/log/rowcall/orders.jsonl") == [2]

    dpkg(root, "--purge", "rowcall")
    assert not config.exists() and (root / "var/lib/rowcall/rowcall.db").exists()


def test_the_image_is_not_root_and_its_program_runs_from_any_folder_on_its_own_libraries(db, rowcall):
    folder, version = rowcall.folder, rowcall.run("--version").stdout.split()[1]
    output("tar", "-C", folder, "-xf", output(ROOT / "scripts/package", "--image", BINARY.parent, folder).strip())
    output("umoci", "unpack", "--rootless", "--image", f"{folder}:rowcall:{version}", folder / "a bundle")
    (manifest,) = json.loads((folder / "manifest.json").read_text())
    settings = json.loads((folder / manifest["Config"]).read_text())["config"]
    assert settings["User"] == "65532:65532"
    written = {"USER": settings["User"], "ENV": " ".join(settings["Env"])}
    written |= {key.upper(): json.dumps(settings[key]) for key in ("Entrypoint", "Cmd")}
    assert (ROOT / "Containerfile").read_text().splitlines()[-4:] == [" ".join(line) for line in written.items()]

    home = folder / "a bundle/rootfs/opt/rowcall"
    licensed = {line.split(":")[0] for line in (home / "licenses/SOURCES").read_text().splitlines()}
    assert licensed >= {"libc6", "libpq5", "busybox-static"} and all((home / "licenses" / each).is_file() for each in licensed)

    (folder / "link").symlink_to(home / "bin/rowcall")
    rowcall.command = [folder / "link"]
    rowcall.configure_job({"type": "shell", "command": "cat /proc/$$/maps /proc/$$/environ > seen"}, start="beginning")
    db.insert("a")
    maps = Path(f"/proc/{rowcall.start().pid}/maps").read_text().splitlines()
    assert all(f"{home}/lib/" in line for line in maps if ".so" in line)
    wait_until(lambda: rowcall.runs("--status", "ok"), "the command")
    assert "libc.so" in (folder / "seen").read_text() and str(home) not in (folder / "seen").read_text()


def test_the_man_page_is_clean_and_names_every_command_and_option(offline):
    page = ROOT / "packaging" / "rowcall.1"
    done = subprocess.run(["man", "--warnings", "--local-file", page], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    text = page.read_text().replace("\\-", "-")
    for command in commands(offline):
        assert f"\\fB{command}\\fR" in text
        for option in re.findall(r"--[a-z-]+", offline.run(command, "--help").stdout):
            assert option in text


@pytest.mark.parametrize(
    "typed, expected",
    [
        ("res", ["resume", "reset"]),
        ("run --o", ["--once"]),
        ("pause ", ["j"]),
        ("runs --status f", ["failed"]),
    ],
)
def test_bash_completes_commands_options_and_jobs(rowcall, typed, expected):
    rowcall.configure_job()
    rowcall.once()
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
                _rowcall "$1" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    completion = ROOT / "packaging" / "rowcall.bash"
    offered = output("bash", "-c", script, completion, BINARY, *typed.split(" "), env=rowcall.environment)
    assert sorted(offered.split()) == sorted(expected)
