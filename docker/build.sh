#!/usr/bin/env bash
# The image's first stage: build.sh OUT builds the programs' Debian package as OUT/gruve.deb.
set -euo pipefail
# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

folder=$root/build-docker
cmake -S "$root" -B "$folder" -G Ninja -DCMAKE_UNITY_BUILD=ON \
  -DGRUVE_BUILD_TESTS=OFF -DGRUVE_BUILD_BENCHMARKS=OFF
compile "$folder" gruve-server gruve
cpack --config "$folder/CPackConfig.cmake"
install -D --mode 644 "$folder"/packages/gruve_*.deb "$1/gruve.deb"
