# shellcheck shell=bash
# For scripts/compat: the AWS sinks against moto, and CloudEvents against that project's JavaScript SDK.

# test_cloud FETCH_ONLY
# shellcheck disable=SC2034 # scripts/compat reads the status.
test_cloud() {
  local prefix=$COMPAT_DIR/cloud
  if [[ ! -f $prefix/fetched ]]; then
    command -v micromamba >/dev/null || die "micromamba is not on the PATH"
    command -v npm >/dev/null || die "npm is not on the PATH"
    say "Fetching moto and the SDK of CloudEvents"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge moto flask flask-cors
    npm install --silent --ignore-scripts --prefix "$prefix/sdk" cloudevents
    touch "$prefix/fetched"
  fi
  "$1" && return
  [[ -n ${ROWCALL_BINARY:-} ]] || build build rowcall
  say "Testing against moto and the SDK of CloudEvents"
  ROWCALL_TEST_MOTO=$prefix ROWCALL_TEST_CLOUDEVENTS=$prefix/sdk/node_modules \
    /usr/bin/python3 -m pytest -q tests/e2e/against_moto.py tests/e2e/test_envelopes.py -k 'moto or cloudevents' ||
    status=1
}
