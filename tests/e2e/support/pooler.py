"""PgBouncer in transaction mode, set up to change the server connection all the time."""

import contextlib
import shutil
import subprocess

from support.ports import HOST, free_port, wait_for_port
from support.postgres import PASSWORDS
from support.unprivileged import server_folder, server_user


@contextlib.contextmanager
def start_pgbouncer(cluster):
    """Gives its port."""
    folder, port = server_folder(), free_port()
    (folder / "users").write_text("".join(f'"{role}" "{password}"\n' for role, password in PASSWORDS.items()))
    (folder / "pgbouncer.ini").write_text(
        f"[databases]\n* = host={HOST} port={cluster.port}\n"
        f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
        "server_reset_query_always = 1\nserver_round_robin = 1\nmin_pool_size = 3\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen([program, "-q", "pgbouncer.ini"], cwd=folder, **server_user()) as pooler:
        try:
            wait_for_port(port)
            yield port
        finally:
            pooler.kill()
    shutil.rmtree(folder)
