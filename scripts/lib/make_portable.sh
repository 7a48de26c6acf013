# shellcheck shell=bash
# The package for any Linux: the program with this Debian's libraries and loader. Source it after setup.sh.

# add_licences HOME PACKAGE...: each one's terms, and a line that says where its source is.
add_licences() {
  local folder=$1/licenses package
  mkdir -p "$folder"
  for package in "${@:2}"; do
    cp "/usr/share/doc/$package/copyright" "$folder/$package"
    dpkg-query --show --showformat '${Package}: apt-get source ${source:Package}=${source:Version}\n' \
      "$package" >>"$folder/SOURCES"
  done
}

# stage_portable BUILD_FOLDER HOME: fills the folder that becomes /opt/rowcall.
stage_portable() {
  local home=$2 system loader libraries library packages
  need portable
  system=/usr/lib/$(c++ -print-multiarch)

  cmake --install "$1" --prefix "$home" --strip >/dev/null
  install -D -t "$home/libexec" "$home/bin/rowcall"
  c++ -std=c++20 -Os -s -static -Wl,--gc-sections -o "$home/bin/rowcall" packaging/portable/launcher.cpp
  install -t "$home" packaging/portable/install
  rm -r "$home"/lib/{sysusers.d,tmpfiles.d}

  # Kafka's GSSAPI is a plugin; its other logins are built in.
  local plugin=$system/sasl2/libgssapiv2.so
  install -D -m 644 -t "$home/lib/sasl2" "$plugin"
  # The host's name services, such as sssd, are plugins of the C library, and ask for these parts of it.
  local parts=("$system"/lib{anl.so.1,dl.so.2,nss_compat.so.2,pthread.so.0,resolv.so.2,rt.so.1,util.so.1})
  loader=$(readelf --program-headers "$home/libexec/rowcall" | grep -oP 'interpreter: \K[^]]+')
  libraries=$(ldd "$home/libexec/rowcall" "$plugin" "${parts[@]}")
  [[ $libraries != *"not found"* ]] || die "a library is missing: $(grep 'not found' <<<"$libraries")"
  mapfile -t libraries < <({ grep -oP '=> \K/\S+' <<<"$libraries" && printf '%s\n' "${parts[@]}"; } | sort -u)
  for library in "${libraries[@]}"; do install -m 644 "$library" "$home/lib/"; done
  install "$loader" "$home/lib/"
  ln -s "${loader##*/}" "$home/lib/rowcall"

  # Not this host's own list, which may have private authorities in it.
  awk 1 /usr/share/ca-certificates/mozilla/*.crt >"$home/share/ca-certificates.crt"
  mkdir "$home/share/zoneinfo"
  cp -a /usr/share/zoneinfo/[[:upper:]]* "$home/share/zoneinfo/"

  # dpkg knows some libraries below /lib and others below /usr/lib.
  packages=$(realpath "$plugin" "${libraries[@]}" | sed 's|^/usr||; s|^|*|' | xargs dpkg-query --search | cut -d : -f 1 | sort -u)
  # The first two are headers, and so are part of the program.
  # shellcheck disable=SC2086
  add_licences "$home" libcxxopts-dev libhowardhinnant-date-dev ca-certificates tzdata $packages
  cp -RL /usr/share/common-licenses "$home/licenses/"
}

# make_portable BUILD_FOLDER VERSION WORK_FOLDER OUTPUT_FOLDER: prints the tarball's path.
make_portable() {
  local package
  package=$4/rowcall-$2-linux-$(uname -m).tar.gz
  stage_portable "$1" "$3/rowcall"
  tar -czf "$package" --sort=name --owner=0 --group=0 --numeric-owner -C "$3" rowcall
  echo "$package"
}
