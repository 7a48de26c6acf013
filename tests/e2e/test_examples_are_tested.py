from support import ROOT


def test_every_example_is_named_by_a_test():
    tests = "".join(path.read_text() for path in (ROOT / "tests" / "e2e").rglob("test_*.py"))
    examples = [str(path.relative_to(ROOT / "conf")) for path in (ROOT / "conf").rglob("*.toml")]
    assert examples
    assert [name for name in examples if f'"{name}"' not in tests] == []
