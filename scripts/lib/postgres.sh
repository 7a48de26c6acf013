# shellcheck shell=bash
# A throwaway PostgreSQL for scripts, reachable only through a socket in its own folder.

# PostgreSQL refuses to run as root.
as_server() (
  cd "$PGHOST" || exit
  if ((EUID == 0)); then setpriv --reuid nobody --regid nogroup --clear-groups "$@"; else "$@"; fi
)

# start_postgres [SETTING=VALUE...]: starts it, and points the PG* variables and the PATH at it.
start_postgres() {
  # The server may have been installed after this file was read.
  local bin=${ROWCALL_TEST_PG_BIN:-$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1)}
  unset "${!PG@}"
  PGHOST=$(mktemp -d -t rowcall-postgres-XXXXXX)
  export PGHOST PGUSER=admin PGDATABASE=postgres PATH=$bin:$PATH
  if ((EUID == 0)); then chown nobody "$PGHOST"; fi
  as_server initdb -D data --username admin --auth trust --encoding UTF8 --locale C --no-sync >/dev/null
  printf '%s\n' "listen_addresses=''" "unix_socket_directories='$PGHOST'" port=5432 fsync=off "$@" \
    >>"$PGHOST/data/postgresql.conf"
  export PGPORT=5432
  started_postgres=$PGHOST
  as_server pg_ctl -D data -l log --silent start
}

# Stops and removes it, if it was started.
stop_postgres() {
  [[ -n ${started_postgres:-} ]] || return 0
  as_server pg_ctl -D data --mode immediate --silent stop || true
  rm -rf "$started_postgres"
}
