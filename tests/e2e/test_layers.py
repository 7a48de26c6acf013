"""scripts/layers, on small made-up trees."""

import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / "scripts" / "layers"


def problems(root, files):
    for path, included in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text("".join(f"#include {name}\n" for name in included.split()))
    done = subprocess.run([SCRIPT, root], capture_output=True, text=True)
    assert done.returncode == (1 if done.stderr else 0)
    return done.stderr.splitlines()


def test_includes_may_point_down_and_one_way_within_a_layer(tmp_path):
    files = {
        "agent/main.cpp": '"agent/commands/a.hpp" <vector>',
        "agent/service/a.cpp": '"agent/service/a.hpp" "agent/state/a.hpp" "cursor/source.hpp" "generated.inc"',
        "cursor/a.cpp": '"cursor/a.hpp" "cursor/rewind/a.hpp" "cursor/catalog/a.hpp"',
        "cursor/rewind/a.cpp": '"cursor/watermark/a.hpp" "cursor/read/a.hpp" "core/a.hpp"',
        "agent/runtime/a.hpp": '"agent/config/a.hpp" "agent/timing/a.hpp"',
        "agent/config/a.hpp": '"agent/timing/a.hpp" "sinks/a.hpp"',
        "agent/state/a.cpp": '"agent/state/sqlite/a.hpp"',
        "agent/state/sqlite/a.cpp": '<sqlite3.h> "agent/state/a.hpp"',
        "sinks/lua/a.cpp": '"sinks/a.hpp" "core/pg/a.hpp"',
        "tests/agent/a.cpp": '<sqlite3.h> "agent/state/sqlite/a.hpp"',
    }
    assert problems(tmp_path, files) == []


@pytest.mark.parametrize(
    "folder, name",
    [
        ("core", "cursor/a.hpp"),
        ("cursor/idle", "sinks/a.hpp"),
        ("cursor/compare", "cursor/a.hpp"),
        ("cursor/compare", "cursor/watermark/a.hpp"),
        ("cursor/read", "cursor/compare/a.hpp"),
        ("cursor/catalog", "cursor/read/a.hpp"),
        ("agent/polling", "cursor/poller.hpp"),
        ("agent/check", "cursor/read/a.hpp"),
        ("agent/state", "cursor/compare/a.hpp"),
        ("sinks", "cursor/catalog/a.hpp"),
        ("sinks", "cursor/a.hpp"),
        ("sinks", "agent/timing/a.hpp"),
        ("agent/service", "agent/commands/a.hpp"),
        ("agent/check", "agent/service/a.hpp"),
        ("agent/delivery", "agent/http/a.hpp"),
        ("agent/loops", "agent/polling/a.hpp"),
        ("agent/state", "agent/pipeline/a.hpp"),
        ("agent/config", "agent/state/a.hpp"),
    ],
)
def test_an_upward_include_is_named(tmp_path, folder, name):
    found = problems(tmp_path, {f"{folder}/inner/a.hpp": f'<map> "{name}"'})
    assert found == [f"{folder}/inner/a.hpp:2: {folder} may not include {name}"]


def test_the_top_of_cursor_may_not_include_a_sink(tmp_path):
    assert problems(tmp_path, {"cursor/a.hpp": '"sinks/a.hpp"'}) == ["cursor/a.hpp:1: cursor may not include sinks/a.hpp"]


@pytest.mark.parametrize("spelling", ['"../cursor/a.hpp"', "<cursor/a.hpp>"])
def test_the_spelling_does_not_matter(tmp_path, spelling):
    found = problems(tmp_path, {"cursor/a.hpp": "", "core/a.cpp": spelling})
    assert found == ["core/a.cpp:1: core may not include cursor/a.hpp"]


@pytest.mark.parametrize("folders", [["http", "check"], ["runtime", "config", "timing"]])
def test_a_cycle_within_a_layer_is_shown_whole(tmp_path, folders):
    steps = list(zip(folders, folders[1:] + folders[:1]))
    [found] = problems(tmp_path, {f"agent/{one}/a.cpp": f'"agent/{other}/a.hpp"' for one, other in steps})
    for one, other in steps:
        assert f"agent/{one}/a.cpp:1 includes agent/{other}/a.hpp" in found


@pytest.mark.parametrize("path", ["agent/extras/a.hpp", "agent/loose.cpp", "cursor/extras/a.hpp"])
def test_a_file_in_no_layer_is_an_error(tmp_path, path):
    [found] = problems(tmp_path, {path: ""})
    assert found.startswith(path) and "is in no layer" in found


@pytest.mark.parametrize("name", ["<sqlite3.h>", '"agent/state/sqlite/a.hpp"'])
@pytest.mark.parametrize("path", ["agent/main.cpp", "agent/delivery/a.cpp", "core/a.cpp"])
def test_sqlite_stays_inside_the_store(tmp_path, path, name):
    assert problems(tmp_path, {path: name}) == [f"{path}:1: only agent/state may include {name[1:-1]}"]
