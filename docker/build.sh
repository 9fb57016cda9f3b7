#!/usr/bin/env bash
# The image's first stage: build.sh OUT builds the programs, and makes OUT the image's root.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

folder=$root/build-docker
cmake -S "$root" -B "$folder" -G Ninja -DCMAKE_UNITY_BUILD=ON -DCMAKE_UNITY_BUILD_BATCH_SIZE=16 \
  -DGRUVE_BUILD_TESTS=OFF -DGRUVE_BUILD_BENCHMARKS=OFF
compile "$folder" gruve-server gruve
"$root/docker/make_root.sh" "$folder" "$1"
