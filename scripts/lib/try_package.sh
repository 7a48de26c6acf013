# shellcheck shell=bash
# What an operator does with the .deb, each time in a root that has nothing else. Source it after
# clean_root.sh and postgres.sh.

FIRST_RELEASE=d66d5e1

# install_package ROOT FILE: with only the dependencies that it declares.
install_package() {
  cp "$2" "$1/tmp/rowcall.deb"
  in_root "$1" apt-get update -qq
  in_root "$1" apt-get install -y -qq --no-install-recommends /tmp/rowcall.deb >/dev/null
}

as_rowcall() { in_root "$1" setpriv --reuid rowcall --regid rowcall --clear-groups rowcall "${@:2}"; }

add_orders() { psql -Xq -c "INSERT INTO orders SELECT FROM generate_series(1, $1)"; }

# expect_orders COUNT: on stdin, the orders from 1 to that, each once.
expect_orders() {
  local ids
  ids=$(grep -oP '"id":\K\d+' | xargs)
  [[ $ids == "$(seq -s ' ' "$1")" ]] || die "expected $1 orders, but these arrived: $ids"
}

# with_first_job RELEASE PACKAGE FUNCTION [ARGUMENT...]: calls the function with a new root, in which the
# package is installed and has polled the table `orders` once.
with_first_job() (
  root=$(mktemp -d -p "$COMPAT_DIR" installed-XXXXXX)
  trap 'stop_postgres; rm -rf --one-file-system "$root"' EXIT
  make_root "$1" "$root"
  start_postgres
  chmod 755 "$PGHOST"
  psql -Xq -c 'CREATE TABLE orders (id bigserial PRIMARY KEY); CREATE ROLE rowcall LOGIN; GRANT SELECT ON orders TO rowcall'
  install_package "$root" "$2"
  as_rowcall "$root" init orders --connection "host=$PGHOST dbname=postgres" >"$root/etc/rowcall/jobs.d/orders.toml"
  as_rowcall "$root" check
  as_rowcall "$root" run --once
  "$3" "$root" "${@:4}"
)

deliver_first_rows() {
  add_orders 2
  as_rowcall "$1" run --once | expect_orders 2
}

# upgrade_with_backlog ROOT PACKAGE: the sink's folder is missing until after the upgrade.
upgrade_with_backlog() {
  sed -i 's|^path = "-"|path = "/var/lib/rowcall/out/orders.jsonl"|' "$1/etc/rowcall/jobs.d/orders.toml"
  add_orders 3
  if as_rowcall "$1" run --once; then die "the sink should have been unreachable"; fi
  # The backlog must come from the state, and not from the table.
  psql -Xq -c 'DELETE FROM orders WHERE id < 3'
  install_package "$1" "$2"
  add_orders 1
  in_root "$1" install -d -o rowcall /var/lib/rowcall/out
  as_rowcall "$1" run --once
  expect_orders 4 <"$1/var/lib/rowcall/out/orders.jsonl"
}

# Prints the path of the first release's package, which builds only on Debian 12.
first_package() {
  local root=$COMPAT_DIR/debian-12
  if ! compgen -G "$root/first-release/dist/*.deb"; then
    mkdir -p "$root/first-release"
    git archive $FIRST_RELEASE | tar -x -C "$root/first-release"
    echo "$root$(in_root "$root" /first-release/scripts/package)"
  fi
}
