# shellcheck shell=bash
# Debian systems in folders, made with debootstrap. Source it after setup.sh. It needs root.

# Not below $HOME: as root, the tests run their servers as a user who cannot look there.
COMPAT_DIR=${ROWCALL_COMPAT_DIR:-/var/tmp/rowcall-compat-$EUID}
declare -A SUITES=([11]=bullseye [12]=bookworm [13]=trixie [14]=forky)

make_compat_dir() {
  mkdir -p "$COMPAT_DIR"
  [[ -O $COMPAT_DIR ]] || die "$COMPAT_DIR belongs to another user"
}

# make_root RELEASE FOLDER: a minimal system of that release, unless the folder has one.
make_root() {
  local base=$COMPAT_DIR/debian-$1-base
  [[ -n ${SUITES[$1]:-} ]] || die "Debian $1 is not known; use 11 to 14"
  ((EUID == 0)) || die "a clean root can only be made as root"
  make_compat_dir
  if [[ ! -e $base/made ]]; then
    need roots
    say "Making a minimal Debian $1"
    rm -rf "$base"
    # An older debootstrap has no script of a newer release's name, and that of sid fits them all.
    debootstrap --variant=minbase "${SUITES[$1]}" "$base" "${ROWCALL_DEBIAN_MIRROR:-}" sid >/dev/null
    touch "$base/made"
  fi
  [[ -e $2/made ]] || cp -aT "$base" "$2"
  cp /etc/hosts /etc/resolv.conf "$2/etc/"
}

# in_root FOLDER COMMAND...: its mounts and processes end with the command. A PostgreSQL from start_postgres
# is reachable. After a mere chroot, the tests could not make user namespaces.
in_root() {
  # shellcheck disable=SC2016
  unshare --mount --pid --fork --kill-child bash -ec '
    root=$1 sockets=$2
    shift 2
    mount --bind "$root" "$root"
    mount -t proc proc "$root/proc"
    for folder in /dev /sys $sockets; do mount --mkdir --rbind "$folder" "$root$folder"; done
    cd "$root"
    pivot_root . mnt
    umount --lazy /mnt
    cd /
    env -i HOME=/root LANG=C.UTF-8 PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive "$@"
    exit' in_root "$1" "${started_postgres:-}" "${@:2}"
}

# copy_project FOLDER: puts the tracked files, as they are now, into a root's /rowcall. Its build is kept.
copy_project() {
  mkdir -p "$1/rowcall"
  find "$1/rowcall" -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
  git ls-files -z | tar -c --null --files-from - | tar -x -C "$1/rowcall"
}

# package_for RELEASE: builds in a root of that release, which is kept, and prints the path of the .deb in dist/.
package_for() {
  local root=$COMPAT_DIR/debian-$1 package
  [[ -n ${DEBIAN_POSTGRES[$1]:-} ]] || die "rowcall does not build on Debian $1; use 12 or 13"
  make_root "$1" "$root" >&2
  copy_project "$root"
  package=$(in_root "$root" /rowcall/scripts/package) || return
  install -D -m 644 -t dist "$root$package"
  echo "$PWD/dist/${package##*/}"
}
