"""Writing TOML from Python values."""

import json
from pathlib import Path


def toml_value(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {toml_value(v)}" for k, v in value.items()) + " }"
    if isinstance(value, (list, tuple)):
        return "[" + ", ".join(map(toml_value, value)) + "]"
    return json.dumps(str(value) if isinstance(value, Path) else value, ensure_ascii=False)


def toml_table(name, keys):
    """`[name]` with one key a line. A key whose value is None is left out."""
    lines = [f"{key} = {toml_value(value)}\n" for key, value in keys.items() if value is not None]
    return f"[{name}]\n{''.join(lines)}\n"
