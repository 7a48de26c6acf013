"""The users' pages: their tables of keys are current, and they stay short."""

import shutil
import subprocess

from support import BINARY, ROOT


def key_reference(root, *options):
    return subprocess.run([root / "scripts" / "key-reference", *options, BINARY], capture_output=True, text=True)


def test_the_tables_of_keys_are_what_the_definitions_give():
    done = key_reference(ROOT, "--check")
    assert done.returncode == 0, f"run scripts/key-reference:\n{done.stdout}{done.stderr}"


def test_a_stale_table_is_noticed_and_mended_and_a_missing_one_noticed(tmp_path):
    shutil.copytree(ROOT / "docs", tmp_path / "docs")
    (tmp_path / "scripts").mkdir()
    shutil.copy(ROOT / "scripts" / "key-reference", tmp_path / "scripts")
    page = tmp_path / "docs" / "configuration.md"
    current = page.read_text()
    page.write_text(current.replace('| `interval` | `"60s"`', '| `interval` | `"61s"`'))
    assert '+| `interval` | `"60s"`' in key_reference(tmp_path, "--check").stdout
    assert key_reference(tmp_path).returncode == 0 and page.read_text() == current
    page.write_text(current.replace("<!--keys:databases-->", ""))
    assert "databases.timeout is not in the manual" in key_reference(tmp_path, "--check").stdout


def test_the_readme_and_the_users_pages_stay_under_32000_words():
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    assert sum(len(page.read_text().split()) for page in pages) < 32_000
