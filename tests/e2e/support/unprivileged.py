"""Running servers that refuse to be root."""

import os
import pwd
import tempfile
from pathlib import Path


def server_user():
    """Keyword arguments that make `subprocess` drop root. Empty for any other user."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


def give_to_server(path):
    if user := server_user():
        os.chown(path, user["user"], user["group"])
    return path


def server_folder():
    """A new folder that the server's user owns; pytest's own are closed to it. The caller removes it."""
    return give_to_server(Path(tempfile.mkdtemp(prefix="rowcall-test-")))
