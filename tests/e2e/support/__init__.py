"""What the end-to-end tests share. conftest.py turns these into fixtures."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
BINARY = Path(os.environ.get("ROWCALL_BINARY", ROOT / "build" / "rowcall")).resolve()
