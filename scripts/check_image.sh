#!/usr/bin/env bash
# Builds docker/Dockerfile with buildah, on a base that debootstrap makes, and runs the result as its
# own user on a read-only root. It needs root, and no container engine or registry. Arguments go to
# `buildah build`.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/common.sh"

need_packages buildah
folder=$root/build-image
buildah=(buildah --root "$folder/storage" --runroot "$folder/run" --storage-driver vfs)
export BUILDAH_ISOLATION=chroot BUILDAH_FORMAT=docker

if ! "${buildah[@]}" inspect localhost/debian-base >/dev/null 2>&1; then
  [[ -x $folder/base/usr/bin/apt-get ]] || debootstrap --variant=minbase bookworm "$folder/base"
  base=$("${buildah[@]}" from scratch)
  "${buildah[@]}" add --quiet "$base" "$folder/base" /
  "${buildah[@]}" commit --quiet --rm "$base" localhost/debian-base
fi
"${buildah[@]}" build --build-arg BASE=localhost/debian-base --file "$root/docker/Dockerfile" \
  --tag localhost/gruve "$@" "$root"

container=$("${buildah[@]}" from localhost/gruve)
trap '"${buildah[@]}" rm "$container" >/dev/null' EXIT
files=$("${buildah[@]}" mount "$container")
bytes=$(du --summarize --bytes "$files" | cut -f 1)
say "the image has $((bytes / 1000000)) MB"
((bytes < 120000000)) || fail "that is above the limit of 120 MB"

# The image's user owns only /state, so the check that /state cannot be written shows that the root
# is read-only. Port 0 and the log keep the server on free loopback ports.
read -r -d '' check <<'END' || true
set -euo pipefail
((UID == 10001))
if : 2>/dev/null >/state/file; then exit 1; fi
export GRUVE_LISTEN=127.0.0.1:0 GRUVE_WEB_LISTEN=127.0.0.1:0 GRUVE_HTTP_LISTEN=127.0.0.1:0
exec 4< <(exec gruve-server 2>&1)
trap 'kill $!' EXIT
while read -r -u 4 line; do
  if [[ $line == *"http on "* ]]; then GRUVE_HTTP_LISTEN=${line##* }; fi
  if [[ $line == *"listening on "* ]]; then break; fi
done
bash -c "$1"
gruve stream digits --server "${line##* }" --input /mnt/two.csv
gruve inspect /mnt/model.h5 >/dev/null
END
setting() { "${buildah[@]}" inspect --format "$1" localhost/gruve; }
read -r -a variables <<<"$(setting '{{range .Docker.Config.Env}}{{.}} {{end}}')"
user=$(setting '{{.Docker.Config.User}}')
health=$(setting '{{index .Docker.Config.Healthcheck.Test 3}}')

mkdir "$files"/{dev,mnt,proc}
cp -r "$root/examples/digits/models" "$files"
cp "$root/examples/digits/data/two.csv" "$files/mnt"
cp "$root/tests/import/keras_files/3.15.1/stateful.h5" "$files/mnt/model.h5"
# `buildah run` crashes as it cleans up a read-only root, so this enters the root itself.
read -r -d '' enter <<'END' || true
mount --bind --read-only "$0" "$0" && mount --rbind /dev "$0/dev" && mount -t proc proc "$0/proc" &&
  exec env --ignore-environment "$@"
END
unshare --mount sh -c "$enter" "$files" "${variables[@]}" \
  "$(command -v chroot)" --userspec "$user:$user" "$files" bash -c "$check" check "$health"
say "the image serves as user 10001 on a read-only root"
