# shellcheck shell=bash
# What the scripts share: Debian's packages and the build. Source it; it moves to the project's root.

cd "$(dirname "${BASH_SOURCE[0]}")/../.." || exit

DEBIAN_RELEASE=$(cut -d . -f 1 /etc/debian_version 2>/dev/null || true)
declare -A DEBIAN_POSTGRES=([12]=15 [13]=17)

declare -A PACKAGES=(
  [build]="g++ ccache cmake ninja-build pkgconf tzdata doctest-dev libcxxopts-dev libfmt-dev libspdlog-dev
    libtomlplusplus-dev libsimdjson-dev libhowardhinnant-date-dev libpq-dev libpqxx-dev libsqlite3-dev
    libssl-dev libcurl4-openssl-dev libpcre2-dev liblua5.4-dev libsystemd-dev libmicrohttpd-dev libbrotli-dev
    prometheus-cpp-dev zlib1g-dev libzstd-dev libhiredis-dev librabbitmq-dev librdkafka-dev libnats-dev
    libcctz-dev"
  [postgres]="postgresql"
  [package]="dpkg-dev"
  [portable]="ca-certificates libsasl2-modules-gssapi-mit"
  [image]="umoci jq busybox-static"
  [test]="pgbouncer redis-server rabbitmq-server nats-server kcat prometheus chromium chromium-driver firefox-esr
    logrotate systemd openssl ca-certificates fakeroot man-db python3-pytest python3-pytest-xdist
    python3-psycopg2 python3-aiosmtpd python3-pika python3-selenium python3-jsonschema python3-botocore python3-yaml procps nginx-light"
  [lint]="git clang-format clang-tidy mypy shellcheck node-typescript"
  [bench]="nginx-light wrk redis-server nats-server time python3-psycopg2
    postgresql-${DEBIAN_POSTGRES[${DEBIAN_RELEASE:-13}]:-17}-wal2json
    postgresql-${DEBIAN_POSTGRES[${DEBIAN_RELEASE:-13}]:-17}-pgq3"
  [roots]="debootstrap git procps systemd-container"
  [soak]="redis-server python3-psycopg2"
)

# Debian 13 ships zone names such as CET and US/Eastern apart.
[[ $DEBIAN_RELEASE == 12 ]] || PACKAGES[test]+=" tzdata-legacy"

# The scripts start their own servers on loopback, so these packages' services are not wanted.
declare -A SERVICES=(
  [postgresql]=postgresql [pgbouncer]=pgbouncer [redis-server]=redis-server [nats-server]=nats-server
  [rabbitmq-server]="rabbitmq-server epmd.socket epmd" [prometheus]=prometheus [nginx-light]=nginx
  [postgresql-${DEBIAN_POSTGRES[${DEBIAN_RELEASE:-13}]:-17}-pgq3]=pgqd
)

say() { printf '\n== %s\n' "$*" >&2; }

die() {
  printf '%s: %s\n' "${0##*/}" "$*" >&2
  exit 1
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

is_installed() {
  [[ $(dpkg-query --show --showformat '${db:Status-Abbrev}' "$1" 2>/dev/null) == ?i* ]]
}

install_without_services() (
  local policy=/usr/sbin/policy-rc.d unwanted=() package unit
  for package in "$@"; do
    # A PostgreSQL that was here before, under its versioned package name, is someone's own.
    [[ $package == postgresql ]] && is_installed postgresql-common && continue
    for unit in ${SERVICES[$package]:-}; do
      systemctl is-enabled --quiet "$unit" 2>/dev/null || unwanted+=("$unit")
    done
  done

  if [[ ! -e $policy ]]; then
    trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install -m 755 /dev/stdin "$policy"
  fi
  as_root apt-get update -qq
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@" >&2
  if [[ -d /run/systemd/system ]] && ((${#unwanted[@]})); then
    as_root systemctl disable --quiet "${unwanted[@]}"
  fi
)

# need GROUP...: installs what is missing of these groups of PACKAGES.
need() {
  if ! command -v dpkg-query >/dev/null; then
    say "Not a Debian system: assuming that the packages named in scripts/lib/setup.sh are there"
    return
  fi
  local group package missing=()
  for group in "$@"; do
    for package in ${PACKAGES[$group]}; do
      is_installed "$package" || missing+=("$package")
    done
  done
  ((${#missing[@]})) || return 0
  say "Installing ${missing[*]}"
  install_without_services "${missing[@]}"
}

# build FOLDER TARGET [CMAKE_OPTION...]
build() {
  local folder=$1 target=$2
  shift 2
  say "Building $target in $folder/"
  CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja} cmake -S . -B "$folder" --log-level WARNING "$@" >&2
  cmake --build "$folder" --target "$target" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" >&2
}

# end_to_end FOLDER [PYTEST_OPTION...]: the tests of tests/e2e, on the binary of that build folder.
end_to_end() {
  ROWCALL_BINARY=$PWD/$1/rowcall /usr/bin/python3 -m pytest tests/e2e -q -n 3 --dist loadfile "${@:2}"
}

# with_harness PACKAGE [ARGUMENT...]: becomes that Python package of scripts/, which may import the tests'
# harness. Builds the program first, unless ROWCALL_BINARY names one.
with_harness() {
  [[ -n ${ROWCALL_BINARY:-} ]] || { need build && build build rowcall; }
  PYTHONPATH=scripts:tests/e2e exec /usr/bin/python3 -m "$@"
}
