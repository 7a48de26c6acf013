# shellcheck shell=bash
# The container image: the portable package and BusyBox, as an OCI archive. It needs neither root nor a
# container engine. Source it after make_portable.sh.

# A number, since Kubernetes cannot tell that a name is not root. The Containerfile has it too.
IMAGE_USER=65532

# write_image_layer BUILD_FOLDER ROOT FILE
write_image_layer() {
  local root=$2 command
  stage_portable "$1" "$root/opt/rowcall"
  mkdir -p "$root"/{bin,etc/rowcall,usr/local/bin,usr/bin,var/lib,var/log}
  mkdir -m 1777 "$root/tmp"
  ln -s /opt/rowcall/bin/rowcall "$root/usr/local/bin/"

  install /bin/busybox "$root/bin/"
  for command in $(/bin/busybox --list | grep -vx busybox); do ln -s busybox "$root/bin/$command"; done
  ln -s /bin/busybox "$root/usr/bin/env"
  add_licences "$root/opt/rowcall" busybox-static

  printf '%s\n' root:x:0:0::/:/bin/sh "rowcall:x:$IMAGE_USER:$IMAGE_USER::/var/lib/rowcall:/bin/false" >"$root/etc/passwd"
  printf '%s\n' root:x:0: "rowcall:x:$IMAGE_USER:" >"$root/etc/group"
  tar -cf "$3" --sort=name --owner=0 --group=0 --numeric-owner -C "$root" .

  # A new volume takes the owner of the folder that it is mounted on.
  local writable=(data var/lib/rowcall var/log/rowcall)
  mkdir -m 750 "${writable[@]/#/$root/}"
  tar -rf "$3" --owner=$IMAGE_USER --group=$IMAGE_USER --numeric-owner -C "$root" "${writable[@]/#/./}"
}

# name_for_docker LAYOUT NAME: `docker load` reads this file in place of the OCI index.
name_for_docker() {
  local blob='def blob: "blobs/" + (.digest | sub(":"; "/"));' manifest
  manifest=$(jq -r "$blob .manifests[0] | blob" "$1/index.json")
  jq -c --arg name "$2" "$blob"'[{Config: (.config | blob), RepoTags: [$name], Layers: (.layers | map(blob))}]' \
    "$1/$manifest" >"$1/manifest.json"
}

# make_image BUILD_FOLDER VERSION WORK_FOLDER OUTPUT_FOLDER: prints the archive's path.
make_image() {
  local layout=$3/layout name=rowcall:$2 package
  local image=$layout:$name
  package=$4/rowcall-$2-linux-$(uname -m).oci.tar
  need image
  write_image_layer "$1" "$3/root" "$3/layer.tar"
  umoci init --layout "$layout"
  umoci new --image "$image"
  umoci raw add-layer --image "$image" "$3/layer.tar"
  umoci config --image "$image" --no-history --config.user "$IMAGE_USER:$IMAGE_USER" \
    --config.env PATH=/usr/local/bin:/usr/bin:/bin --config.env ROWCALL_CONTAINER=1 \
    --config.entrypoint rowcall --config.cmd run \
    --config.label "org.opencontainers.image.version=$2"
  umoci gc --layout "$layout"
  name_for_docker "$layout" "$name"
  tar -cf "$package" --owner=0 --group=0 --numeric-owner --mode=a+rX -C "$layout" oci-layout index.json manifest.json blobs
  echo "$package"
}
