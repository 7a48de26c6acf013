"""Servers that are cheap to make, since initdb and SCRAM would cost more than a whole trial."""

import shutil
import subprocess

from support.ports import HOST
from support.postgres import UNHURRIED, Cluster, initdb
from support.unprivileged import server_folder


class BlankServers:
    """Two data folders as initdb left them, to be copied: for a trial's server, and for the one that replaces it."""

    def __init__(self):
        self.folder = server_folder()
        self.data = [self.folder / "first", self.folder / "second"]
        for data in self.data:
            initdb(self.folder, data, "--wal-segsize=1")
            (data / "pg_hba.conf").write_text(
                f"local all all trust\nhost all all {HOST}/32 trust\nhost replication all {HOST}/32 trust\n"
            )

    def close(self):
        shutil.rmtree(self.folder)


class CopiedCluster(Cluster):
    """It can be replaced once. A third copy would have the system identifier of an earlier one."""

    def __init__(self, blanks):
        self.unused = list(blanks.data)
        super().__init__(**UNHURRIED, jit="off", lock_timeout="20s", min_wal_size="2MB")

    def initialize(self, data):
        subprocess.run(["cp", "-a", self.unused.pop(0), data], check=True)
