# shellcheck shell=bash
# The package for the Debian release that this runs on. Source it after setup.sh.

# make_deb BUILD_FOLDER VERSION WORK_FOLDER OUTPUT_FOLDER: prints the package's path.
make_deb() {
  local version=$2+deb${DEBIAN_RELEASE//[^a-z0-9]/} root=$3/debian/rowcall architecture size libraries
  local documents=$root/usr/share/doc/rowcall

  DESTDIR=$root cmake --install "$1" --prefix /usr --strip >/dev/null
  gzip -9n "$root/usr/share/man/man1/rowcall.1"
  mv "$documents/LICENSE" "$documents/copyright"
  gzip -9n <CHANGELOG.md >"$documents/changelog.gz"
  sed "s/@VERSION@/$version/; s/@DATE@/$(date -R -r CHANGELOG.md)/" packaging/debian/changelog |
    gzip -9n >"$documents/changelog.Debian.gz"
  install -D -m 644 packaging/rowcall.toml "$root/etc/rowcall/rowcall.toml"
  install -D -m 644 packaging/rowcall.logrotate "$root/etc/logrotate.d/rowcall"
  install -d "$root/etc/rowcall/jobs.d"
  install -D -t "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
  printf '%s\n' /etc/rowcall/rowcall.toml /etc/logrotate.d/rowcall >"$root/DEBIAN/conffiles"

  architecture=$(dpkg --print-architecture)
  size=$(du -sk "$root" | cut -f 1)
  touch "$3/debian/control" # dpkg-shlibdeps insists on it.
  libraries=$(cd "$3" && dpkg-shlibdeps -O "$root/usr/bin/rowcall" | sed 's/^shlibs:Depends=//')
  sed -e "s/@VERSION@/$version/; s/@ARCHITECTURE@/$architecture/; s/@SIZE@/$size/; s/@LIBRARIES@/$libraries/" \
    packaging/debian/control >"$root/DEBIAN/control"
  (cd "$root" && find usr -type f -exec md5sum {} + >DEBIAN/md5sums)

  local package=$4/rowcall_${version}_$architecture.deb
  dpkg-deb --root-owner-group --build "$root" "$package" >/dev/null
  echo "$package"
}
